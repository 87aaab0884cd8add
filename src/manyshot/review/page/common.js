// What every view needs. Text reaches the page only as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);
export const whole = (number) => number.toLocaleString("en");
export const percent = (share) => `${Math.floor(100 * share + 1e-9)}%`;

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));

/** The latest overview from the server, and the rows that its counts are about. */
export const shared = { classes: [], show: "open" };

const GONE = "Nothing more is being saved: manyshot review has stopped. Run it again, and open the address that it prints.";

export async function ask(action, body = {}) {
  const reply = await fetch(`api/${action}`, { method: "POST", body: JSON.stringify(body) }).catch(() => null);
  if (!reply || reply.status === 403) throw new Error(GONE);
  if (reply.status >= 500) throw new Error("That failed; the terminal says why.");
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

/** It stays until it is dismissed, since someone who works fast may be several images on by now. */
export function complain(error) {
  $("problem").firstElementChild.textContent = error.message;
  $("problem").hidden = false;
  $("dismiss").hidden = error.message === GONE;
  $("saved").textContent = "";
}
$("dismiss").onclick = () => (($("problem").hidden = true), $("grid").focus());

/** Resolves to whether the person agreed. `fields` are controls to show with the question. */
export function confirm({ title, text, yes, fields = [] }) {
  const dialog = $("confirm");
  dialog.querySelector("h2").textContent = title;
  $("confirm-text").textContent = text;
  $("confirm-fields").replaceChildren(...fields);
  $("yes").textContent = yes;
  dialog.returnValue = "";
  dialog.showModal();
  fields[0]?.select?.();
  return new Promise((resolve) => (dialog.onclose = () => ($("grid").focus(), resolve(dialog.returnValue === "yes"))));
}

let last = Promise.resolve();
let waiting = 0;

/** Run a step after all earlier ones, so that keys pressed in a hurry keep their order. */
export function inTurn(step) {
  waiting += 1;
  document.body.ariaBusy = "true";
  last = last
    .then(step)
    .catch(complain)
    .finally(() => (document.body.ariaBusy = String(--waiting > 0)));
  return last;
}

export async function refresh() {
  Object.assign(shared, await ask("overview", { show: shared.show }));
  document.dispatchEvent(new Event("overview"));
}

/** Start slow work on the server, or only follow it. Show its progress, and return its outcome. */
export async function work(name, start = true) {
  const [words, bar] = $("work").children;
  try {
    let status = await (start ? ask("start", { work: name }) : ask("status"));
    while (status.running) {
      const count = status.total ? `: ${whole(status.done)} of ${whole(status.total)}` : "…";
      words.textContent = status.stage + count;
      if (status.total) bar.value = status.done / status.total;
      else bar.removeAttribute("value");
      $("work").hidden = bar.hidden = false;
      await pause(250);
      status = await ask("status");
    }
    if (status.error) throw new Error(status.error);
    if (status.work !== name) throw new Error("Another tab has given the model other work; reload this page.");
    return status;
  } finally {
    $("work").hidden = true;
  }
}

export function announce(text) {
  const [words, bar] = $("work").children;
  words.textContent = text;
  bar.hidden = true;
  $("work").hidden = !text;
}

/** For a click that moves on to another image, which the second of a double click would then answer. */
export const singly = (action) => (event) => event.detail > 1 || action();

/** A class in a list, with its digit key if it has one. */
export function choice(name, key, note, onclick) {
  const parts = [element("kbd", {}, key), element("span", {}, name), element("small", {}, note)];
  return element("button", { className: "choice", type: "button", title: name, onclick: singly(onclick) }, ...parts);
}

const DIGITS = [..."1234567890"];
/** The classes that the digits give. Each keeps its key for as long as it exists. */
const keyed = [];
document.addEventListener("overview", () => {
  const live = new Set(shared.key_order);
  for (const name of shared.key_order.filter((name) => !keyed.includes(name))) {
    const free = keyed.findIndex((other) => !live.has(other));
    keyed[free < 0 ? keyed.length : free] = name;
  }
});

// Where a class name starts with a digit, digits must be free for typing it.
const digitsAreKeys = () => !shared.multi_label && !shared.classes.some(({ name }) => /^\d/.test(name));

export const keyOf = (name) => (digitsAreKeys() && DIGITS[keyed.indexOf(name)]) || "";

export function classOf(key) {
  const name = keyed[DIGITS.indexOf(key)];
  return digitsAreKeys() && shared.classes.some((known) => known.name === name) ? name : undefined;
}
