// One image at full size, or its whole burst, beside the picker.

import { $, ask, element, pause, percent, shared, whole } from "./common.js";
import { picker } from "./picker.js";
import { hasLoaded, picture, requireLoaded } from "./seen.js";

let openings = 0;
/** What to do on closing. Ticks are kept, however the dialog is closed. */
let onClose = null;

/** `decide` gets the chosen names, and `rowsFor`, which gives the numbers of the rows that may take them. */
function open({ shown, caption, typed = "", ticked, rowsFor, decide }) {
  openings += 1;
  $("shown").replaceChildren(...shown);
  $("detail-caption").textContent = caption;
  $("why").replaceChildren();
  $("detail").showModal();
  const done = (names) => {
    onClose = null;
    close();
    decide(names, rowsFor);
  };
  const chooser = picker($("detail-picker"), { typed, done, ticked: shared.multi_label ? ticked : [] });
  onClose = () => chooser.newTicks() && done(chooser.newTicks());
  return chooser;
}

function close() {
  openings += 1;
  $("detail").close();
  $("grid").focus(); // The close event comes too late for the next key.
  onClose?.();
}

export function enlarge(card, { thumbnail, caption, typed, decide }) {
  const rowsFor = (names) => (names.length && requireLoaded(thumbnail), [card.number]);
  const { pick } = open({ shown: [picture(card.number, "large")], caption, typed, ticked: card.labels, rowsFor, decide });
  if (card.was.length || card.confidence !== null) explain(card, pick).catch((error) => $("why").replaceChildren(element("p", {}, error.message)));
}

export function showBurst({ cards, total, is_guessed }, decide) {
  const toggle = ({ currentTarget: tile }) => {
    tile.ariaPressed = String(tile.ariaPressed !== "true");
    $("detail-picker").querySelector("input").focus();
  };
  const shown = cards.map((card) =>
    element("button", { ariaPressed: "true", title: card.file, onclick: toggle }, picture(card.number), element("small", {}, card.labels.join(", "))),
  );
  const rowsFor = () => cards.filter((_, at) => shown[at].ariaPressed === "true" && hasLoaded(shown[at].firstChild)).map((card) => card.number);
  const rest = total > cards.length ? ` Open the burst again for the other ${whole(total - cards.length)}.` : "";
  const what = is_guessed ? "look alike, but may show different things, so look at each" : "are of one burst";
  const caption = `These ${cards.length} images ${what}. They will all get the label that you choose. Click any to leave it out.${rest}`;
  $("shown").style.setProperty("--across", Math.ceil(Math.sqrt(cards.length)));
  open({ shown, caption, ticked: cards[0].labels, rowsFor, decide });
}

async function explain(card, pick) {
  const opening = openings;
  await pause(300); // Someone who types a class at once has no use for it.
  while (opening === openings) {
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
  if (event.key !== " " || !event.target.matches("input:placeholder-shown")) return;
  event.preventDefault();
  close();
};
