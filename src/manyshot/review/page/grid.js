// The page of thumbnails, and what each key does to the one under the cursor.

import { $, announce, ask, choice, classOf, complain, digitsAreKeys, element, idleKey, inTurn, isComposing, isDigitKey, isForControl, isShortcut, keyOf, notSaved, pause, percent, refresh, reported, shared, singly, view, whole, work } from "./common.js";
import * as detail from "./detail.js";
import { isSecondEnter } from "./picker.js";
import { boxesOf, hasLoaded, isBroken, labelOf, requireLoaded, thumbnailOf, watch } from "./seen.js";

const PAGE_SIZE = 48;

let cards = [];
let cursor = 0;
let offset = 0;
let total = 0;
let filter = null;
/** Rows to list in place of the filters' choice, with any notes. With `assigns`, the list of classes labels them. */
let listing = null;
/** While the cards are being replaced, keys have no image to be about. */
let turning = 0;
let clicked = null;
/** By row number, the labels of this page that the server did not take. */
const unsaved = new Map();
/** The numbers of this page's cards that are to get one label. */
const selected = new Set();
const eyes = watch($("grid"));

export async function openGrid(rows = null, onlyClass = filter) {
  [listing, filter] = [rows, onlyClass];
  await refresh();
  if (!shared.classes.some((known) => known.name === filter)) filter = null;
  $("filters").hidden = Boolean(rows);
  $("intro").hidden = !rows?.intro;
  $("intro").textContent = rows?.intro ?? "";
  $("empty").textContent = rows?.empty ?? "Nothing here to review.";
  await load(0);
}

async function load(from) {
  if (listing) {
    total = listing.numbers.length;
    offset = Math.max(0, from < total ? from : offset);
    cards = await ask("cards", { numbers: listing.numbers.slice(offset, offset + PAGE_SIZE) });
  } else {
    const query = { show: shared.show, name: filter, order: $("order").value, offset: from };
    ({ cards, offset, total } = await ask("page", query));
  }
  unsaved.clear();
  select(selected, false);
  $("grid").replaceChildren(...cards.map((card, index) => drawCard(card, index)));
  $("empty").hidden = cards.length > 0;
  $("range").textContent = total ? `${whole(offset + 1)}–${whole(offset + cards.length)} of ${whole(total)}` : "";
  $("previous").disabled = offset === 0;
  $("next").disabled = offset + cards.length >= total;
  moveTo(0);
  eyes.restart();
  $("grid").focus();
  await refresh();
}

function turnPage(step) {
  if (step < 0) return load(offset - PAGE_SIZE);
  // Rows that were decided here have left the list, and the next page must not skip as many.
  const stays = (card) =>
    listing ||
    ((["all", "examples"].includes(shared.show) || isDecided(card) === (shared.show === "reviewed")) &&
      (filter === null || card.labels.includes(filter)));
  return load(offset + cards.filter(stays).length);
}

function turnClass(step) {
  if (listing) return;
  const names = [null, ...shared.classes.map((known) => known.name)];
  filter = names.at((names.indexOf(filter) + step) % names.length);
  return load(0);
}

const isDecided = (card) => ["accepted", "changed"].includes(card.state);
const canAccept = (card) => ["ok", "unknown"].includes(card.status);
const isOpen = (card) => !isDecided(card) && canAccept(card);

function noteOn(card, index) {
  if (unsaved.has(card.number)) return `Not saved: ${unsaved.get(card.number)}`;
  if (listing?.notes?.[offset + index]) return listing.notes[offset + index];
  if (card.boxes && card.status !== "pending") return boxesOf(card);
  if (card.state === "accepted") return card.is_drawn ? "Your box" : labelOf(card) === "Rejected" ? "" : "Accepted";
  if (card.state === "changed") return card.was.length ? `Was ${card.was.join(", ")}` : "Labelled";
  return [
    card.state === "certified" ? "Certified" : card.flagged && "Flagged",
    card.unfamiliar && "Unfamiliar",
    card.time !== null && `at ${card.time} s`,
    // Beside a lone class, the confidence only repeats the oddness.
    card.confidence !== null && !(card.oddness !== null && shared.classes.length < 2) && `${percent(card.confidence)} sure`,
    card.oddness !== null && `oddness ${card.oddness.toFixed(1)}`,
    card.disputed.length && `the other model said ${card.disputed.join(", ")}`,
  ].filter(Boolean).join(", ");
}

/** `image` is the one that the card had, which need not load again. */
function drawCard(card, index, image) {
  const reject = (event) => {
    event.stopPropagation();
    $("grid").focus();
    if (event.detail < 2) atOnce(() => save("decide", [card], () => []));
  };
  const onclick = (event) => {
    const toggles = event.ctrlKey || event.metaKey || event.target.matches(".select");
    if (event.shiftKey) selectUpTo(index);
    else if (toggles) select([card.number], !selected.has(card.number));
    else if (event.detail > 1) return; // A double click that began in the dialog ends on the card behind it.
    clicked = event.shiftKey || toggles ? null : card;
    moveTo(index);
    $("grid").focus();
  };
  return element(
    "div",
    {
      id: `card-${index}`,
      className: `card ${card.state}${unsaved.has(card.number) ? " unsaved" : ""}`,
      role: "option",
      title: card.file,
      ariaChecked: String(selected.has(card.number)),
      onclick,
      ondblclick: () => clicked === card && enlarge(),
    },
    image || thumbnailOf(card, cards),
    element("button", { className: "select", title: "Select", ariaLabel: "Select", tabIndex: -1 }),
    card.kind === "find" && !isDecided(card) ? element("button", { className: "reject", title: "Reject", ariaLabel: "Reject", tabIndex: -1, onclick: reject }, "×") : "",
    card.burst > 1 ? element("i", { title: `One of a burst of ${card.burst}` }, `×${card.burst}`) : "",
    element("b", {}, labelOf(card)),
    element("small", {}, noteOn(card, index) || "\u00a0"),
  );
}

function select(numbers, isOn) {
  [...numbers].forEach((number) => (isOn ? selected.add(number) : selected.delete(number)));
  [...$("grid").children].forEach((card, at) => (card.ariaChecked = String(selected.has(cards[at]?.number))));
  $("label-selected").textContent = `Label ${selected.size} selected`;
  $("label-selected").hidden = !selected.size;
  $("accept-shown").hidden = selected.size > 0;
}

function selectUpTo(index) {
  select(cards.slice(Math.max(0, Math.min(cursor, index)), Math.max(cursor, index) + 1).map(({ number }) => number), true);
}

/** Labels that the person has given are spared, unless the page has no others. */
function selectRest() {
  const rest = cards.filter((card) => !isDecided(card));
  select((rest.length ? rest : cards).map(({ number }) => number), true);
}

/** The selected cards, or else the one under the cursor. */
export const chosenCards = () => cards.filter((card, at) => (selected.size ? selected.has(card.number) : at === cursor));

function moveTo(index) {
  cursor = Math.max(0, Math.min(index, cards.length - 1));
  [...$("grid").children].forEach((card, at) => (card.ariaSelected = String(at === cursor)));
  $("grid").children[cursor]?.scrollIntoView({ block: "nearest" });
  $("grid").setAttribute("aria-activedescendant", `card-${cursor}`);
  $("accept-shown").disabled = !cards.some(isOpen);
  $("none").lastChild.textContent = cards[cursor]?.kind === "find" ? "Reject" : "No class";
}

/** Redraw what the server says has changed, and return the first one's place on this page. */
function update(changed) {
  const places = changed.map(({ number }) => cards.findIndex((card) => card.number === number));
  places.forEach((index, at) => {
    if (index < 0) return;
    const isAsShown = ["file", "where", "time"].every((name) => String(cards[index][name]) === String(changed[at][name]));
    const isSame = JSON.stringify(cards[index]) === JSON.stringify(changed[at]);
    cards[index] = changed[at];
    if (listing?.notes && !isSame) listing.notes[offset + index] = ""; // It was about the label that the card had.
    const old = $("grid").children[index];
    const drawn = drawCard(changed[at], index, isAsShown && old.firstChild);
    drawn.ariaSelected = old.ariaSelected;
    old.replaceWith(drawn);
  });
  $("accept-shown").disabled = !cards.some(isOpen);
  return places;
}

/** Show what others have changed. The cards and the cursor stay where they are, since a key may be on its way. */
export async function redrawGrid() {
  if (!listing && (!cards.length || (filter !== null && !shared.classes.some(({ name }) => name === filter)))) return openGrid();
  update(await ask("cards", { numbers: cards.map((card) => card.number) }));
}

/** After this tab has drawn or removed a box, keep the same cards under their new numbers. Resolves to those of `others`. */
export async function followRows(...others) {
  const olds = [...others, ...cards.map(({ number }) => number), ...(listing?.numbers ?? [])];
  const news = await ask("renumbered", { edition: view.edition, numbers: olds });
  if (!news) return others.map(() => null); // Another program has changed them too, so the page is about to catch up.
  view.drawn = view.answered;
  const numberOf = new Map(olds.map((old, at) => [old, news.numbers[at]]));
  const stays = (number) => numberOf.get(number) !== null;
  const images = new Map(cards.map((card, at) => [card.file, $("grid").children[at].firstChild]).filter(([, image]) => hasLoaded(image)));
  const place = cards.slice(0, cursor).filter(({ number }) => stays(number)).length;
  view.edition = shared.edition = news.edition;
  if (listing) listing = { ...listing, notes: listing.notes?.filter((_, at) => stays(listing.numbers[at])), numbers: listing.numbers.filter(stays).map((old) => numberOf.get(old)) };
  cards = await ask("cards", { numbers: cards.map(({ number }) => numberOf.get(number)).filter((number) => number !== null) });
  unsaved.clear();
  select(selected, false);
  $("grid").replaceChildren(...cards.map((card, at) => drawCard(card, at, images.get(card.file))));
  moveTo(place);
  eyes.restart();
  await refresh();
  return others.map((old) => numberOf.get(old));
}

/** Save a change to an image's boxes. Resolves to `card` as it then is, if it is still there. */
async function changeBoxes(card, action, body, seen) {
  await ask(action, body, seen);
  const [number] = await followRows(card.number);
  $("saved").textContent = `Saved in ${shared.table}`;
  return number === null ? null : (await ask("cards", { numbers: [number] }))[0];
}

/** Returns whether all the changed cards are on this page. */
export async function showUndone(changed) {
  if (update(changed).includes(-1)) await load(offset);
  const index = Math.min(...update(changed));
  moveTo(index);
  return index >= 0;
}

/**
 * Give each card the names that `namesOf` has for it. `seen` is the revision that the person chose them by.
 * `action` is decide, or accept, which never overrules a decision that the card does not show yet.
 */
export async function send(action, chosen, namesOf, seen) {
  const labels = Object.fromEntries(chosen.map((card) => [card.number, namesOf(card)]));
  const wordsFor = (card) => namesOf(card).join(", ") || "no class";
  const what = chosen.length > 1 ? `${chosen.length} labels, such as “${wordsFor(chosen[0])}”` : `“${wordsFor(chosen[0])}”`;
  const changed = await ask(action, { labels }, seen).catch((error) => {
    const shown = cards.filter((card) => chosen.some(({ number, file }) => card.number === number && card.file === file));
    shown.forEach((card) => unsaved.set(card.number, labels[card.number].join(", ") || "no class"));
    update(shown);
    notSaved(`${what} for ${chosen[0].file}`)(error);
  });
  chosen.forEach((card) => unsaved.delete(card.number));
  update(changed);
  $("saved").textContent = `Saved ${chosen.length > 1 ? `${chosen.length} labels ` : ""}in ${shared.corrections}`;
  await refresh();
  return changed;
}

const save = (action, chosen, namesOf, seen = view.drawn) => inTurn(() => send(action, chosen, namesOf, seen));

/** Keys do nothing until the step is over, and the new page has been there for a moment. */
export function withoutKeys(step, moment = 500) {
  turning += 1;
  return step.then((outcome) => pause(moment).then(() => outcome)).finally(() => (turning -= 1));
}

const turnWhenSaved = () => withoutKeys(inTurn(() => turnPage(1)), 0);

/** The card is fixed, and the cursor moves, as the key goes down. Only the saving waits its turn. */
function decide(names, action = "decide") {
  if (!cards.length) return;
  if (names.length) chosenCards().forEach((card) => requireLoaded($("grid").children[cards.indexOf(card)].firstChild));
  decideCards(names, chosenCards(), action);
}

function decideCards(names, chosen, action, seen) {
  save(action, chosen, () => names, seen);
  const numbers = chosen.map((card) => card.number);
  select(selected, false);
  if (!numbers.includes(cards[cursor]?.number)) return; // The page has changed behind the dialog.
  const next = cards.findIndex((card, index) => index > cursor && !numbers.includes(card.number));
  if (next >= 0) moveTo(next);
  else if (!$("next").disabled) turnWhenSaved();
}

function accept() {
  if (cards.length) return canAccept(cards[cursor]) && !selected.size ? decide(cards[cursor].labels, "accept") : change();
}

/** Only what has been seen. It moves on to the first card that has not. */
function acceptShown() {
  if (selected.size) return change();
  const open = cards.filter((card, index) => isOpen(card) && eyes.wasSeen(index));
  if (open.length) save("accept", open, (card) => card.labels);
  const images = [...$("grid").querySelectorAll("img")];
  const next = cards.findIndex((card, index) => isOpen(card) && !eyes.wasSeen(index) && !isBroken(images[index]));
  if (next < 0) return turnWhenSaved();
  moveTo(next);
  $("grid").children[next].scrollIntoView({ block: "start" });
}

function clear() {
  const [card, seen] = [cards[cursor], view.drawn];
  if (!card) return;
  if (card.is_drawn) return withoutKeys(inTurn(() => changeBoxes(card, "remove_box", { number: card.number }, seen).catch(notSaved(`removing ${card.file}`))), 0);
  inTurn(async () => {
    const changed = await ask("clear", { number: card.number }, seen).catch(notSaved(`taking back the label of ${card.file}`));
    unsaved.delete(card.number);
    update(changed);
    await refresh();
  });
}

const decideInDialog = (names, cardsFor, seen) => reported(() => decideCards(names, cardsFor(names), "decide", seen));

function change(typed = "") {
  if (!selected.size) return enlarge(typed);
  detail.showSideBySide(chosenCards(), { caption: "The selected images will all get the label that you choose.", typed, decide: decideInDialog });
}

function enlarge(typed = "") {
  const card = cards[cursor];
  if (!card) return;
  clicked = null;
  const step = (...change) => withoutKeys(changeBoxes(...change), 0);
  detail.enlarge(card, { thumbnail: $("grid").children[cursor].firstChild, captionOf, typed, decide: decideInDialog, step });
}

function captionOf(card) {
  const limit = card.oddness !== null && shared.oddness_threshold !== null ? `\nAn ordinary image's oddness is up to ${shared.oddness_threshold.toFixed(1)}.` : "";
  return `${[labelOf(card), noteOn(card, cursor)].filter(Boolean).join(" · ")}\n${card.file}${limit}`;
}

function openBurst() {
  const card = cards[cursor];
  if (!card) return;
  if (!shared.has_bursts) return findBursts();
  if (card.burst < 2) return announce("This image is in no burst.");
  withoutKeys(inTurn(async () => detail.showBurst(await ask("burst", { number: card.number }), decideInDialog)), 0);
}

function findBursts() {
  const show = async () => {
    await refresh();
    await redrawGrid();
    announce(shared.has_bursts ? "Near-copies are now marked with ×. Press = on one." : "No near-copies were found. If you know the bursts, start the review with --group-by.");
  };
  work("bursts").then(() => inTurn(show), complain);
}

const atOnce = (action) => turning || reported(action);

/** The cursor stays, so that further labels can follow. */
function toggle(name) {
  if (selected.size) return change(name);
  if (!cards.length) return;
  requireLoaded($("grid").children[cursor].firstChild);
  const [card, seen] = [cards[cursor], view.drawn];
  inTurn(async () => {
    const { labels } = cards.find(({ number }) => number === card.number) ?? card; // With the ticks that came before it.
    await send("decide", [card], () => (labels.includes(name) ? labels.filter((other) => other !== name) : [...labels, name]), seen);
  });
}

function drawClasses() {
  const assigns = listing?.assigns;
  const filterBy = (name) => () => inTurn(() => openGrid(null, name));
  const assign = (name) => () => ($("grid").focus(), atOnce(() => (shared.multi_label ? toggle(name) : decide([name]))));
  const entries = shared.classes.map(({ name, count }) => {
    const entry = choice(name, keyOf(name), assigns ? "" : whole(count), assigns ? assign(name) : filterBy(name));
    entry.ariaCurrent = String(!listing && name === filter);
    return entry;
  });
  const all = choice("All classes", "", whole(shared.totals[shared.show]), filterBy(null));
  all.ariaCurrent = String(!listing && filter === null);
  const hint = element("p", {}, "No classes yet. Type a name to make one.");
  $("digit-keys").hidden = !digitsAreKeys();
  $("classes").replaceChildren(...(assigns ? [] : [all]), ...(entries.length ? entries : [hint]));
}

function onKey(event) {
  const columns = getComputedStyle($("grid")).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  const action = {
    Enter: event.shiftKey ? acceptShown : accept,
    "-": () => decide([]),
    "=": openBurst,
    "+": () => $("more-like").click(),
    "/": () => ($("words").focus(), $("words").select()),
    " ": () => enlarge(),
    "?": () => document.querySelector("#unfamiliar:not([hidden]) button")?.click(),
    Delete: clear,
    Backspace: clear,
    "[": () => inTurn(() => turnPage(-1)),
    "]": () => inTurn(() => turnPage(1)),
    ",": () => inTurn(() => turnClass(-1)),
    ".": () => inTurn(() => turnClass(1)),
  }[event.key];
  if ((event.ctrlKey || event.metaKey) && event.key === "a") return event.preventDefault(), selectRest();
  if (event.key === "Escape") return select(selected, false);
  if (isShortcut(event) || isSecondEnter(event)) return;
  // An input method or an accent key needs a text field, and must be left to fill it.
  if (isComposing(event) || event.key === "Dead") return atOnce(() => change());
  if (step && event.shiftKey) selectUpTo(cursor + step);
  if (step) moveTo(cursor + step);
  else if (action) event.repeat || atOnce(action);
  else if (classOf(event.key)) event.repeat || atOnce(() => decide([classOf(event.key)]));
  else if (isDigitKey(event.key)) complain(new Error(idleKey(event.key)));
  else if ([...event.key].length === 1) atOnce(() => change(event.key.trim()));
  else return;
  event.preventDefault();
}

const onClick = (id, action) => ($(id).onclick = singly(() => ($("grid").focus(), atOnce(action))));
onClick("accept", accept);
onClick("none", () => decide([]));
onClick("burst", openBurst);
onClick("accept-shown", acceptShown);
$("previous").onclick = () => inTurn(() => turnPage(-1));
$("next").onclick = () => inTurn(() => turnPage(1));
$("change").onclick = $("label-selected").onclick = () => change();
$("enlarge").onclick = () => enlarge();
$("show").onchange = $("order").onchange = () => inTurn(() => ((shared.show = $("show").value), load(0)));
document.addEventListener("overview", drawClasses);
document.addEventListener("keydown", (event) => {
  if (!$("browse").hidden && !event.target.closest("dialog") && !document.querySelector("dialog[open]") && !isForControl(event)) onKey(event);
});
