// What every view needs. Text reaches the page only as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);
export const whole = (number) => number.toLocaleString("en");
export const percent = (share) => `${Math.floor(100 * share + 1e-9)}%`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The latest overview from the server, and the rows that its counts are about. */
export const shared = { classes: [], show: "open" };

export async function ask(action, body = {}) {
  const gone = "Nothing more is being saved: manyshot review has stopped. Run it again, and open the address that it prints.";
  const reply = await fetch(`api/${action}`, { method: "POST", body: JSON.stringify(body) }).catch(() => null);
  if (!reply || reply.status === 403) throw new Error(gone);
  if (reply.status >= 500) throw new Error("That failed; the terminal says why.");
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

export function complain(error) {
  $("problem").textContent = error?.message ?? "";
  $("problem").hidden = !error;
}

let last = Promise.resolve();
let waiting = 0;

/** Run a step after all earlier ones, so that keys pressed in a hurry keep their order. */
export function inTurn(step) {
  waiting += 1;
  document.body.ariaBusy = "true";
  last = last
    .then(step)
    .then(() => complain(null), complain)
    .finally(() => (document.body.ariaBusy = String(--waiting > 0)));
  return last;
}

export async function refresh() {
  Object.assign(shared, await ask("overview", { show: shared.show }));
  document.dispatchEvent(new Event("overview"));
}

/** Start slow work on the server, show its progress, and return its outcome. */
export async function work(name) {
  const [words, bar] = $("work").children;
  try {
    let status = await ask("start", { work: name });
    while (status.running) {
      const count = status.total ? `: ${whole(status.done)} of ${whole(status.total)}` : "…";
      words.textContent = status.stage + count;
      if (status.total) bar.value = status.done / status.total;
      else bar.removeAttribute("value");
      $("work").hidden = bar.hidden = false;
      await new Promise((resolve) => setTimeout(resolve, 250));
      status = await ask("status");
    }
    if (status.error) throw new Error(status.error);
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
/** The classes that the digits give. Each keeps its key while the page is open. */
const keyed = [];
document.addEventListener("overview", () => keyed.push(...shared.classes.map(({ name }) => name).filter((name) => !keyed.includes(name))));

// Where a class name starts with a digit, digits must be free for typing it.
const digitsAreKeys = () => !shared.multi_label && !shared.classes.some(({ name }) => /^\d/.test(name));

export const keyOf = (name) => (digitsAreKeys() && DIGITS[keyed.indexOf(name)]) || "";

export function classOf(key) {
  const name = keyed[DIGITS.indexOf(key)];
  return digitsAreKeys() && shared.classes.some((known) => known.name === name) ? name : undefined;
}
