// Choosing classes by typing a few letters. It never starts on an answer of its own.

import { announce, choice, classOf, element, keyOf, shared } from "./common.js";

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

/**
 * Fill `host` with a picker. `done` gets the chosen names; none means that no class fits.
 * `ticked` are the labels that an image has already. For `isCheck`, digits give classes, and Enter alone never answers "none".
 */
export function picker(host, { typed = "", ticked = [], isCheck = false, done }) {
  const names = new Set(ticked);
  const list = element("div");
  const input = element("input", {
    value: typed,
    placeholder: shared.multi_label ? "Type a class; Enter alone saves" : "Type a class, then Enter",
    ariaLabel: "Class",
    autocapitalize: "off",
    autocomplete: "off",
    spellcheck: false,
    oninput: () => draw(),
    onkeydown,
  });
  let current = -1;
  const startsAWord = (name, text) => ` ${name.toLowerCase().replace(/[_-]/g, " ")}`.includes(` ${text.replace(/[_-]/g, " ")}`);

  function pick(name) {
    if (!shared.multi_label) return done([name]);
    if (!names.delete(name)) names.add(name);
    input.value = "";
    input.focus();
    draw();
  }

  function draw() {
    const text = input.value.trim();
    const wanted = text.toLowerCase();
    const known = [...new Set([...shared.classes.map(({ name }) => name), ...names])];
    const rank = (name) => (name.toLowerCase() === wanted ? -1 : name.toLowerCase().startsWith(wanted) ? 0 : startsAWord(name, wanted) ? 1 : 2);
    const found = known
      .filter((name) => name.toLowerCase().includes(wanted))
      .sort((a, b) => rank(a) - rank(b));
    const options = found
      .slice(0, MOST_LISTED)
      .map((name) => choice(name, text || !isCheck ? "" : keyOf(name), names.has(name) ? "✓" : "", () => pick(name)));
    if (text && !found.some((name) => rank(name) < 0)) {
      options.push(choice(text, "", "new class", () => pick(text)));
    } else if (!text && shared.multi_label) {
      options.unshift(choice(`Save: ${[...names].join(", ") || "no class"}`, "↵", "", () => done([...names])));
    } else if (!text) {
      options.push(choice("No class fits", "-", "", () => done([])));
    }
    list.replaceChildren(...options);
    // A slip of the fingers must not make a class: that takes Enter twice. Nor is "plane" taken for "airplane".
    highlight((text ? found.length && rank(found[0]) < 2 : shared.multi_label && (names.size || !isCheck)) ? 0 : -1);
  }

  function highlight(index) {
    current = index;
    [...list.children].forEach((option, at) => (option.ariaCurrent = String(at === index)));
    list.children[index]?.scrollIntoView({ block: "nearest" });
  }

  function enter({ timeStamp: at }) {
    const [text, name] = [input.value.trim(), list.children[current].title];
    completion = text && text.toLowerCase() !== name.toLowerCase() ? { text, name, at } : null;
    list.children[current].click();
  }

  function onkeydown(event) {
    if (event.isComposing || event.ctrlKey || event.metaKey) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const isShortcut = !input.value && !shared.multi_label;
    if (step) highlight(Math.max(0, Math.min(current + step, list.children.length - 1)));
    else if (event.key === "Enter" && current < 0) highlight(input.value.trim() ? list.children.length - 1 : -1);
    else if (event.key === "Enter") event.repeat || enter(event);
    else if (isShortcut && event.key === "-") event.repeat || done([]);
    else if (isShortcut && isCheck && classOf(event.key)) event.repeat || done([classOf(event.key)]);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  host.className = "picker";
  host.replaceChildren(input, list);
  draw();
  // On a phone the keyboard would cover the image.
  if (matchMedia("(pointer: fine)").matches || typed) input.focus();
  input.setSelectionRange(typed.length, typed.length);
  const isAsBefore = () => names.size === ticked.length && ticked.every((name) => names.has(name));
  return { pick, newTicks: () => (isAsBefore() ? null : [...names]) };
}
