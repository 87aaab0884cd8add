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
export const shared = { classes: [], key_order: [], show: "open" };

const GONE = "Nothing more is being saved: manyshot review has stopped. Run it again, and open the address that it prints.";
const TAB = crypto.randomUUID();

/**
 * `drawn` is the server's revision that the page shows. A write sends the one from when the person chose it,
 * and the server refuses it if another tab or program has changed its subject since.
 * `edition` is that of the rows that are drawn. In another, their numbers mean other images.
 */
export const view = { drawn: null, answered: null, edition: null };

export async function ask(action, body = {}, seen = view.drawn) {
  const request = { method: "POST", body: JSON.stringify(body), headers: { tab: TAB, revision: seen ?? "" } };
  const reply = await fetch(`api/${action}`, request).catch(() => null);
  if (!reply || reply.status === 403) throw new Error(GONE);
  if (reply.status >= 500) throw new Error("That failed; the terminal says why.");
  view.answered = reply.headers.get("revision") ?? view.answered;
  if (reply.headers.get("behind") === "true" && seen === view.drawn) document.dispatchEvent(new Event("behind"));
  const answer = await reply.json();
  if (!reply.ok) throw new Error(reply.status === 409 ? `${answer.error} Look again, and repeat it if you still want it.` : answer.error);
  return answer;
}

/** For the `catch` of a write, so that its failure says what was not saved. */
export const notSaved = (what) => (error) => {
  throw error.message === GONE ? error : new Error(`Not saved: ${what}. ${error.message}`);
};

/** Each stays until it is dismissed, since someone who works fast may be several images on by now. */
export function complain({ message }) {
  const list = $("problems");
  [...list.children].find((line) => line.textContent === message)?.remove();
  list.prepend(element("div", {}, message));
  $("problem").hidden = false;
  $("dismiss").hidden = message === GONE;
  $("saved").textContent = "";
}

export function reported(action) {
  try {
    action();
  } catch (error) {
    complain(error);
  }
}

$("dismiss").onclick = () => {
  $("problem").hidden = true;
  $("problems").replaceChildren();
  $("grid").focus();
};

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

/** Queue what the person has asked for. What the page said of their last step may now be untrue, so it goes. */
export function inTurn(step) {
  forgetNews();
  return queue(step);
}

export function forgetNews() {
  if ($("work").lastElementChild.hidden) announce("");
  $("saved").textContent = "";
}

/** Run a step after all earlier ones, so that keys pressed in a hurry keep their order. */
export function queue(step) {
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

let working = Promise.resolve();

/** Start slow work on the server, or only follow it. Show its progress, and return its outcome. */
export function work(...job) {
  const outcome = follow(...job);
  working = Promise.allSettled([working, outcome]);
  return outcome;
}

/** As `work`, once what this tab has started is done. */
export function workNext(...job) {
  const outcome = working.then(() => follow(...job));
  working = Promise.allSettled([outcome]);
  return outcome;
}

async function follow(name, start = true, seen = view.drawn, settings = {}) {
  const [words, bar] = $("work").children;
  try {
    let status = await (start ? ask("start", { work: name, ...settings }, seen) : ask("status"));
    while (status.running) {
      const count = status.total ? `: ${whole(status.done)} of ${whole(status.total)}` : "…";
      words.textContent = status.stage + count;
      if (status.total) bar.value = status.done / status.total;
      else bar.removeAttribute("value");
      $("work").hidden = bar.hidden = false;
      await pause(name === "search" && !status.total ? 40 : 250);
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

/** Whether the key belongs to an input method. Safari ends a composition before it sends the Enter that ended it. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

/** AltGr, which some systems report as Ctrl+Alt, only types another character. */
export const isShortcut = (event) => (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");

export function isUndo(event) {
  // A keyboard for another script has a letter of its own on that key.
  const isZ = /^[a-z]$/i.test(event.key) ? event.key.toLowerCase() === "z" : event.code === "KeyZ";
  return isZ && (event.ctrlKey || event.metaKey) && !event.shiftKey && !event.altKey;
}

/** Whether the control that has the focus needs this key itself. A click leaves the focus on a button. */
export const isForControl = ({ target, key }) => target.matches("input, select") || (target.matches("button") && ["Enter", " "].includes(key));

const DIGITS = [..."1234567890"];

// Where a class name starts with a digit, digits must be free for typing it.
export const digitsAreKeys = () => !shared.multi_label && shared.classes.length > 0 && !shared.classes.some(({ name }) => /^\d/.test(name));

export const isDigitKey = (key) => digitsAreKeys() && DIGITS.includes(key);
export const keyOf = (name) => (digitsAreKeys() && DIGITS[shared.key_order.indexOf(name)]) || "";
export const classOf = (key) => (digitsAreKeys() && shared.key_order[DIGITS.indexOf(key)]) || null;
export const idleKey = (key) => `No class has the key ${key}. To type a name that starts with a digit, press Space first.`;
