// Choosing classes by typing a few letters. It never starts on an answer of its own.

import { announce, choice, classOf, element, idleKey, isComposing, isDigitKey, isForControl, isShortcut, keyOf, shared } from "./common.js";

const MOST_LISTED = 100;
const SECOND_ENTER = 400; // Milliseconds.

/** The last time that Enter took a class of which only a part had been typed. */
let completion = null;

/** Someone who meant "cat" as a new class presses Enter twice, but the first has taken "cattle". */
export function isSecondEnter(event) {
  if (event.key !== "Enter" || event.timeStamp - completion?.at > SECOND_ENTER) completion = null;
  if (!completion) return false;
  announce(`“${completion.text}” was taken as “${completion.name}”. For a new class of that name, undo, type it, and choose it with ↓.`);
  return true;
}

/** On a phone the field gets no focus unasked, since the keyboard would cover the image. */
const hasMouse = () => matchMedia("(pointer: fine)").matches;

/** An input method may give full-width letters, and a file system may spell accents apart. */
const folded = (text) => text.normalize("NFKC").toLowerCase();
const spaced = (text) => ` ${text.replace(/[_-]/g, " ")}`;

/** How well typed text names a class: -1 exactly, 0 by its start, 1 by a word's start, 2 by its middle, or else null. */
function rankOf(name, text) {
  const [whole, wanted] = [folded(name), folded(text)];
  if (whole === wanted || classOf(wanted) === name) return -1;
  if (whole.startsWith(wanted)) return 0;
  if (spaced(whole).includes(spaced(wanted))) return 1;
  return whole.includes(wanted) ? 2 : null;
}

/**
 * Fill `host` with a picker. `done` gets the chosen names; none means that no class fits.
 * `ticked` are the labels that an image has already. With `takesDigits`, a digit gives its class without Enter.
 * For `isCheck`, Enter alone never answers "none". `none` is what to call that answer, where it means something else.
 */
export function picker(host, { typed = "", ticked = [], takesDigits = false, isCheck = false, none = "", done }) {
  const names = new Set(ticked);
  const list = element("div", { className: "choices" });
  /** Holds the last option, which is no known class. It is outside the list, so it never scrolls out of sight. */
  const foot = element("div", { className: "foot" });
  const note = element("p", { className: "warning", role: "alert" });
  const input = element("input", {
    value: typed,
    placeholder: shared.multi_label ? "Type a class; Enter alone saves" : "Type a class, then Enter",
    ariaLabel: "Class",
    autocapitalize: "off",
    autocomplete: "off",
    spellcheck: false,
    // A click ends a composition, and redrawing then would take the button from under the pointer.
    oninput: () => input.value.trim() === text || draw(),
    onkeydown,
  });
  let text = null;
  let options = [];
  let current = -1;
  /** The class that was ticked last, from which the arrows go on. */
  let lastTicked = null;
  const warn = (message) => (note.textContent = message);
  const focus = () => hasMouse() && input.focus({ preventScroll: true });

  function pick(name) {
    if (!shared.multi_label) return done([name]);
    if (!names.delete(name)) names.add(name);
    input.value = "";
    focus();
    draw(name);
  }

  function lastOption(ranks) {
    if (text.includes(";") && !ranks.size) {
      warn(`A class's name cannot contain “;”. ${shared.multi_label ? "Choose one class at a time." : "To give an image several labels, start the review with --multi-label."}`);
      return [];
    }
    if (text) return [...ranks.keys()].some((name) => folded(name) === folded(text)) ? [] : [choice(text, "", "new class", () => pick(text))];
    if (none && !names.size) return [choice(none, shared.multi_label ? "" : "-", "", () => done([]))];
    if (shared.multi_label) return [choice(`Save: ${[...names].join(", ") || "no class"}`, "↵", "", () => done([...names]))];
    return [choice("No class fits", "-", "", () => done([]))];
  }

  function draw(ticking = null) {
    const scrolled = ticking !== null && !text ? list.scrollTop : 0;
    [text, lastTicked] = [input.value.trim(), ticking];
    warn("");
    const known = [...new Set([...shared.classes.map(({ name }) => name), ...names])];
    const ranks = new Map(known.map((name) => [name, rankOf(name, text)]).filter(([, rank]) => rank !== null));
    const found = [...ranks.keys()].sort((a, b) => ranks.get(a) - ranks.get(b));
    list.replaceChildren(...found.slice(0, MOST_LISTED).map((name) => choice(name, keyOf(name), names.has(name) ? "✓" : "", () => pick(name))));
    foot.replaceChildren(...lastOption(ranks));
    options = [...list.children, ...foot.children];
    list.scrollTop = scrolled;
    options[placeOf(ticking)]?.scrollIntoView({ block: "nearest" });
    // A slip of the fingers must not make a class: that takes Enter twice. Nor is "plane" taken for "airplane".
    if (text) highlight(ranks.get(found[0]) < 2 ? 0 : -1);
    else highlight(shared.multi_label && (names.size || !(isCheck || none)) ? options.length - 1 : -1);
  }

  const placeOf = (name) => [...list.children].findIndex((option) => option.title === name);

  function highlight(index) {
    current = index;
    options.forEach((option, at) => (option.ariaCurrent = String(at === index)));
    list.children[index]?.scrollIntoView({ block: "nearest" });
  }

  function move(step) {
    const from = placeOf(lastTicked) < 0 ? Math.max(current, step < 0 ? 0 : -1) : placeOf(lastTicked);
    lastTicked = null;
    highlight((from + step + options.length) % options.length);
  }

  function enter({ timeStamp: at }) {
    if (!options[current]) return highlight(text ? options.length - 1 : -1);
    const name = options[current].title;
    completion = text && folded(text) !== folded(name) ? { text, name, at } : null;
    options[current].click();
  }

  function onkeydown(event) {
    if (isComposing(event) || isShortcut(event)) return;
    const { key, repeat } = event;
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    const isAlone = !input.value && !shared.multi_label;
    if (step) move(step);
    else if (key === "Enter") repeat || enter(event);
    else if (isAlone && key === "-") repeat || done([]);
    else if (isAlone && takesDigits && isDigitKey(key)) repeat || (classOf(key) ? done([classOf(key)]) : warn(idleKey(key)));
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  host.className = "picker";
  host.replaceChildren(input, note, list, foot);
  draw();
  if (typed) input.focus();
  else focus();
  input.setSelectionRange(typed.length, typed.length);
  const isAsBefore = () => names.size === ticked.length && ticked.every((name) => names.has(name));
  return { pick, warn, focus, redraw: draw, newTicks: () => (isAsBefore() ? null : [...names]) };
}

const inputInView = () => (document.querySelector("dialog[open]") ?? document.querySelector("main:not([hidden])"))?.querySelector(":not([hidden]) > .picker input");

// Keys go to the picker that is in view, wherever the focus is. An input method needs it back before the first key.
document.addEventListener("click", () => hasMouse() && getSelection().type !== "Range" && inputInView()?.focus({ preventScroll: true }));
document.addEventListener("keydown", (event) => {
  const input = inputInView();
  if (!input?.checkVisibility() || isForControl(event) || isShortcut(event) || ["Tab", "Shift", "Escape"].includes(event.key)) return;
  input.focus({ preventScroll: true });
  input.onkeydown(event);
}, true);
