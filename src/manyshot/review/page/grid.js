// The page of thumbnails, and what each key does to the one under the cursor.

import { $, ask, choice, classOf, element, inTurn, keyOf, percent, refresh, shared, whole } from "./common.js";
import { picker } from "./picker.js";

const PAGE_SIZE = 48;
const STATUSES = { ok: "No class", unknown: "No class fits", pending: "Unlabelled" };

let cards = [];
let cursor = 0;
let offset = 0;
let total = 0;
let name = null;
/** On the other tabs, the rows to list and a note for each; null on the Review tab. */
let listing = null;

export async function openGrid(rows = null) {
  listing = rows;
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
    const query = { show: shared.show, name, surest_first: Boolean($("order").value), offset: from };
    ({ cards, offset, total } = await ask("page", query));
  }
  $("grid").replaceChildren(...cards.map(drawCard));
  $("empty").hidden = cards.length > 0;
  $("range").textContent = total ? `${whole(offset + 1)}–${whole(offset + cards.length)} of ${whole(total)}` : "";
  $("previous").disabled = offset === 0;
  $("next").disabled = offset + cards.length >= total;
  moveTo(0);
  $("grid").focus();
  await refresh();
}

function turnPage(step) {
  if (step < 0) return load(offset - PAGE_SIZE);
  // Rows that were decided here have left the list, and the next page must not skip as many.
  const stays = (card) =>
    listing ||
    ((shared.show === "all" || isDecided(card) === (shared.show === "reviewed")) &&
      (name === null || card.labels.includes(name)));
  return load(offset + cards.filter(stays).length);
}

function turnClass(step) {
  if (listing) return;
  const names = [null, ...shared.classes.map((known) => known.name)];
  name = names.at((names.indexOf(name) + step) % names.length);
  return load(0);
}

const isDecided = (card) => ["accepted", "changed"].includes(card.state);
const canAccept = (card) => ["ok", "unknown"].includes(card.status);
const labelOf = (card) => card.labels.join(", ") || (STATUSES[card.status] ?? card.status);

function noteOn(card, index) {
  if (listing?.notes) return listing.notes[offset + index];
  if (card.state === "accepted") return "Accepted";
  if (card.state === "changed") return card.was.length ? `Was ${card.was.join(", ")}` : "Labelled";
  const sure = card.confidence === null ? "" : `${percent(card.confidence)} sure`;
  return card.state === "certified" ? `Certified, ${sure}` : sure;
}

function drawCard(card, index) {
  return element(
    "div",
    {
      id: `card-${index}`,
      className: `card ${card.state}`,
      role: "option",
      title: card.file,
      onclick: () => moveTo(index),
      ondblclick: () => enlarge(),
    },
    element("img", { src: `image/${card.number}`, alt: "This image cannot be shown", loading: "lazy" }),
    element("b", {}, labelOf(card)),
    element("small", {}, noteOn(card, index) || "\u00a0"),
  );
}

function moveTo(index) {
  cursor = Math.max(0, Math.min(index, cards.length - 1));
  [...$("grid").children].forEach((card, at) => (card.ariaSelected = String(at === cursor)));
  $("grid").children[cursor]?.scrollIntoView({ block: "nearest" });
  $("grid").setAttribute("aria-activedescendant", `card-${cursor}`);
  $("accept-shown").disabled = !cards.some((card) => !isDecided(card) && canAccept(card));
}

/** Redraw what the server says has changed, and return the first one's place on this page. */
function update(changed) {
  const places = changed.map(({ number }) => cards.findIndex((card) => card.number === number));
  places.forEach((index, at) => {
    if (index < 0) return;
    cards[index] = changed[at];
    $("grid").children[index].replaceWith(drawCard(changed[at], index));
  });
  $("saved").textContent = `Saved in ${shared.corrections}`;
  return Math.min(...places);
}

export async function showUndone(changed) {
  if (!changed.length) return;
  let index = update(changed);
  if (index < 0) {
    await load(offset);
    index = cards.findIndex((card) => card.number === changed[0].number);
  }
  moveTo(index);
}

async function decide(names) {
  if (!cards.length) return;
  update(await ask("decide", { labels: { [cards[cursor].number]: names } }));
  if (cursor === cards.length - 1 && !$("next").disabled) return turnPage(1);
  moveTo(cursor + 1);
  await refresh();
}

function accept() {
  if (cards.length) return canAccept(cards[cursor]) ? decide(cards[cursor].labels) : enlarge();
}

/** Only what has been scrolled into view: nobody has looked at the rest. */
async function acceptShown() {
  const edge = $("grid").getBoundingClientRect().bottom;
  const shown = [...$("grid").children].filter((card) => card.getBoundingClientRect().bottom <= edge).length;
  const open = cards.slice(0, shown).filter((card) => !isDecided(card) && canAccept(card));
  const labels = Object.fromEntries(open.map((card) => [card.number, card.labels]));
  if (open.length) update(await ask("decide", { labels }));
  if (shown === cards.length) return turnPage(1);
  moveTo(shown);
  $("grid").children[shown].scrollIntoView({ block: "start" });
  await refresh();
}

async function clear() {
  if (cards.length) moveTo(update(await ask("clear", { number: cards[cursor].number })));
  await refresh();
}

/** The image at full size beside the picker. It opens at once, so that typing can go on. */
function enlarge(typed = "") {
  if (!cards.length) return;
  $("detail").showModal();
  const done = (names) => {
    $("detail").close();
    inTurn(() => decide(names));
  };
  const choose = picker($("detail-picker"), { typed, done });
  inTurn(() => describeInDetail(choose)); // Earlier keys may still be moving the cursor.
}

function describeInDetail(choose) {
  const card = cards[cursor];
  if (!card) return;
  if (shared.multi_label) choose(card.labels);
  $("detail").querySelector("img").replaceWith(element("img", { src: `image/${card.number}?large`, alt: "" }));
  $("detail-caption").textContent = `${[labelOf(card), noteOn(card, cursor)].filter(Boolean).join(" · ")}\n${card.file}`;
}

function drawClasses() {
  const filterBy = (wanted) => () => inTurn(() => ((name = wanted), load(0)));
  const assign = (wanted) => () => inTurn(() => decide([wanted]));
  const entries = shared.classes.map((known) => {
    const action = listing ? assign(known.name) : filterBy(known.name);
    const entry = choice(known.name, keyOf(known.name), listing ? "" : whole(known.count), action);
    entry.ariaCurrent = String(!listing && known.name === name);
    return entry;
  });
  const all = choice("All classes", "", whole(shared.totals[shared.show]), filterBy(null));
  all.ariaCurrent = String(name === null);
  const hint = element("p", {}, "No classes yet. Type a name to make one.");
  $("classes").replaceChildren(...(listing ? [] : [all]), ...(entries.length ? entries : [hint]));
}

function onKey(event) {
  const columns = getComputedStyle($("grid")).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  const action = {
    Enter: event.shiftKey ? acceptShown : accept,
    "-": () => decide([]),
    Delete: clear,
    Backspace: clear,
    "[": () => turnPage(-1),
    "]": () => turnPage(1),
    ",": () => turnClass(-1),
    ".": () => turnClass(1),
  }[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (step) inTurn(() => moveTo(cursor + step));
  else if (action) event.repeat || inTurn(action);
  else if (classOf(event.key)) event.repeat || inTurn(() => decide([classOf(event.key)]));
  else if (event.key.length === 1) enlarge(event.key.trim());
  else return;
  event.preventDefault();
}

const onClick = (id, action) => ($(id).onclick = () => ($("grid").focus(), inTurn(action)));
onClick("accept", accept);
onClick("none", () => decide([]));
onClick("accept-shown", acceptShown);
onClick("previous", () => turnPage(-1));
onClick("next", () => turnPage(1));
$("change").onclick = $("enlarge").onclick = () => enlarge();
$("close").onclick = () => $("detail").close();
$("detail").onkeydown = (event) => {
  if (event.key !== " " || !event.target.matches("input:placeholder-shown")) return;
  event.preventDefault();
  $("detail").close();
};
$("detail").onclose = () => $("detail").open || $("grid").focus();
$("show").onchange = $("order").onchange = () => inTurn(() => ((shared.show = $("show").value), load(0)));
document.addEventListener("overview", drawClasses);
document.addEventListener("keydown", (event) => {
  const isElsewhere = event.target.closest("button, select, input, dialog");
  if (!$("browse").hidden && !isElsewhere) onKey(event);
});
