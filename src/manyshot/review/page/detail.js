// One image at full size, or several that are to get one label, beside the picker.

import { boxEditor, refusalFor } from "./boxes.js";
import { $, ask, element, isComposing, isUndo, pause, percent, shared, view, whole } from "./common.js";
import { picker } from "./picker.js";
import { sceneOf } from "./scene.js";
import { boxOf, hasLoaded, isBroken, picture, requireLoaded, thumbnailOf } from "./seen.js";

let openings = 0;
/** What to do on closing. Ticks are kept, however the dialog is closed. */
let onClose = null;
/** Of several images side by side, the one that Space leaves out. */
let pointedAt = null;
/** Of one enlarged image. */
let [scene, editor] = [null, null];

/**
 * `decide` gets the chosen names; `cardsFor`, which gives the cards that take them or else throws; and the revision that was shown.
 * While `whyNotYet` has a reason, a choice leaves the dialog open and says it. With `none`, it asks a question that closing leaves open.
 * `refusal` is what to call the answer that no class fits.
 */
function open({ shown, title = "", caption, typed = "", ticked = [], takesDigits, none, refusal, whyNotYet, cardsFor, decide }) {
  const seen = view.drawn;
  openings += 1;
  $("shown").replaceChildren(...shown);
  pointedAt = scene = editor = null;
  $("marks-switch").hidden = $("box-panel").hidden = $("remove-own").hidden = true;
  $("own-panel").hidden = $("why").hidden = false;
  $("shown").classList.remove("drawable");
  $("box-note").textContent = "";
  $("crop").replaceChildren();
  $("detail").ariaLabel = title || "Label this image";
  $("detail-title").textContent = title;
  $("detail-caption").textContent = caption;
  $("why").replaceChildren();
  $("detail").showModal();
  const done = (names) => {
    if ((names.length || !none) && whyNotYet?.()) return chooser.warn(whyNotYet());
    onClose = null;
    close();
    decide(names, cardsFor, seen);
  };
  const chooser = picker($("detail-picker"), { typed, takesDigits, none: none ?? refusal, done, ticked: shared.multi_label ? ticked : [] });
  onClose = () => !none && chooser.newTicks() && decide(chooser.newTicks(), cardsFor, seen);
  return chooser;
}

function close() {
  openings += 1;
  $("detail").close();
  $("grid").focus(); // The close event comes too late for the next key.
  onClose?.();
  onClose = null;
}

/** `captionOf` describes a card. `step` saves a change to the image's boxes, and resolves to the card as it then is. */
export function enlarge(card, { thumbnail, captionOf, typed, decide, step }) {
  const own = { card, seen: view.drawn };
  const cardsFor = (names) => (names.length && requireLoaded(thumbnail), [own.card]);
  const hasMap = shared.has_maps && card.state !== "example" && card.kind !== "no box";
  const marks = () => ($("marks").checked ? [boxOf(card), hasMap && "heat"] : []);
  const canDraw = !card.is_example;
  const enlarged = sceneOf(card.number, {
    marks: card.region ? undefined : marks,
    decidingTime: card.kind === "clip" ? card.time : null,
    onSelect: canDraw ? (box) => boxes.select(box) : null,
  });
  const { pick, focus } = open({
    ...{ shown: [enlarged.host], caption: "", typed, ticked: card.labels, refusal: refusalFor(card), cardsFor },
    decide: (names) => decide(names, cardsFor, own.seen),
  });
  const opening = openings;
  const describe = () => {
    $("detail-caption").textContent = captionOf(own.card);
    $("crop").replaceChildren(own.card.region ? picture(own.card.number, ...marks()) : "");
    $("remove-own").hidden = !own.card.is_drawn;
  };
  const boxes = canDraw && boxEditor(own, enlarged, { step, focus, isOpen: () => opening === openings, onChanged: () => (own.card ? describe() : close()) });
  [scene, editor] = [enlarged, boxes];
  describe();
  enlarged.read().catch((error) => opening === openings && ($("box-note").textContent = `It cannot be shown: ${error.message}`));
  $("marks-switch").hidden = !(card.where || hasMap);
  $("marks").onchange = () => (card.region ? describe() : enlarged.reload(), focus());
  $("why").hidden = !(card.was.length || card.confidence !== null);
  if (!$("why").hidden) explain(own, pick).catch((error) => $("why").replaceChildren(element("p", {}, error.message)));
}

export function showBurst({ cards, total, is_guessed }, decide) {
  const rest = total > cards.length ? ` Open the burst again for the other ${whole(total - cards.length)}.` : "";
  const what = is_guessed ? "look alike, but may show different things, so look at each" : "are of one burst";
  const caption = `These ${cards.length} images ${what}. They will all get the label that you choose.${rest}`;
  showSideBySide(cards, { caption, ticked: cards[0].labels, decide });
}

/** Images that are to get one label, of which any can be left out. `question` is as for `open`. */
export function showSideBySide(cards, question) {
  const toggle = ({ currentTarget: tile }) => {
    tile.ariaPressed = String(tile.ariaPressed !== "true");
    chooser.focus();
  };
  const shown = cards.map((card) =>
    element("button", { ariaPressed: "true", title: card.file, onclick: toggle }, thumbnailOf(card, cards), element("small", {}, card.labels.join(", "))),
  );
  const chosen = () => shown.filter((tile) => tile.ariaPressed === "true");
  // All that are chosen get the label, or none does.
  const whyNotYet = () => {
    const images = chosen().map((tile) => tile.firstChild);
    const [broken, unseen] = [images.filter(isBroken).length, images.filter((image) => !hasLoaded(image)).length];
    if (broken) return `Nothing was saved: ${broken} of these images cannot be read. Click each to leave it out, and choose again.`;
    if (unseen) return `Nothing was saved: ${unseen} of these images had not loaded yet. Choose again once you have seen them.`;
    return images.length ? "" : "Nothing was saved: every image is left out.";
  };
  const cardsFor = () => {
    if (whyNotYet()) throw new Error(whyNotYet());
    return chosen().map((tile) => cards[shown.indexOf(tile)]);
  };
  const caption = `${question.caption}\nClick an image to leave it out, or reach it with ← → and press Space.`;
  $("shown").style.setProperty("--across", Math.ceil(Math.sqrt(cards.length)));
  const chooser = open({ ...question, shown, caption, takesDigits: true, whyNotYet, cardsFor });
}

function pointAt(tile) {
  pointedAt?.classList.remove("pointed");
  pointedAt = tile;
  tile.classList.add("pointed");
}

async function explain(own, pick) {
  const opening = openings;
  await pause(300); // Someone who types a class at once has no use for it.
  while (opening === openings) {
    const { card } = own;
    const { classes, waiting, absent } = await ask("why", { number: card.number });
    if (opening !== openings) return;
    if (classes) return $("why").replaceChildren(...classes.map((known) => drawClass(known, card, pick)));
    $("why").replaceChildren(element("p", {}, absent ?? `Looking for similar examples. ${waiting}…`));
    if (absent) return;
    await pause(500);
  }
}

function drawClass({ name, score, examples }, card, pick) {
  const role = `${card.labels.includes(name) ? "Its label" : "Runner-up"}${score === null ? "" : `, ${percent(score)}`}`;
  return element(
    "figure",
    {},
    element("figcaption", {}, element("button", { title: name, onclick: () => pick(name) }, name), element("small", {}, role)),
    element("div", {}, ...examples.map((number) => picture(number))),
    element("small", {}, examples.length ? "Its nearest examples" : "It has no other examples"),
  );
}

$("close").onclick = close;
$("detail").oncancel = (event) => (event.preventDefault(), close());
$("detail").onkeydown = (event) => {
  if (isComposing(event)) return; // Space picks among an input method's words.
  if (!event.target.matches("input:placeholder-shown")) return;
  const tiles = [...$("shown").querySelectorAll("button")];
  const step = tiles.length && { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const from = pointedAt ? tiles.indexOf(pointedAt) : Math.min(0, -step);
  if (step) pointAt(tiles.at((from + step) % tiles.length));
  else if (scene && ["ArrowLeft", "ArrowRight"].includes(event.key)) scene.step(event.key === "ArrowLeft" ? -1 : 1);
  else if (editor && event.key === "Delete") event.repeat || editor.remove();
  else if (editor && isUndo(event)) event.repeat || editor.undo();
  else if (!$("box-panel").hidden) return;
  else if (event.key === "/" && !$("marks-switch").hidden) event.repeat || $("marks").click();
  else if (event.key === " " && pointedAt) event.repeat || pointedAt.click();
  else if (event.key === " " && !tiles.length) close();
  else return; // Among several images, Space otherwise goes before a name that starts with a digit.
  event.preventDefault();
};
// Escape drops a composition, and leaves the dialog open.
document.addEventListener("keydown", (event) => {
  if (event.isComposing && event.key === "Escape") event.preventDefault();
  // So it does a box. Browsers let `cancel` be prevented only once in a row.
  else if (event.key === "Escape" && $("detail").open && !$("box-panel").hidden) event.preventDefault(), scene.select(null);
});
