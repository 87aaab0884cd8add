// Each class's counts, and renaming, merging or deleting it.

import { $, announce, ask, confirm, element, inTurn, notSaved, refresh, row, shared, view, whole } from "./common.js";

const DRIFT = {
  true: "These images are unlike the examples.",
  false: "No sign was found that these images are unlike the examples.",
  null: "It is not known whether these images are like the examples.",
};

export async function openClasses() {
  const { classes, method } = await ask("class_counts");
  await refresh();
  $("class-rows").replaceChildren(...classes.map(drawClass));
  $("class-method").textContent = `${method} ${DRIFT[shared.drift]}`;
}

function drawClass({ name, examples, rows, reviewed, estimate }) {
  const likely = estimate ? `${whole(Math.round(estimate.estimate))} (${whole(estimate.low)} to ${whole(estimate.high)})` : "";
  const button = (text, action) => element("button", { ariaLabel: `${text} ${name}`, onclick: () => action(name) }, text);
  const actions = element("span", { className: "actions" }, button("Rename", rename), button("Merge", merge), button("Delete", remove));
  return row(name, whole(examples), whole(rows), whole(reviewed), likely, actions);
}

const AFTERWARDS = "Your example files stay as they are, and Undo takes this back.";
const voids = () => (shared.audited ? " If the model gave any image this label, the audit and its certificate become void." : "");

function rename(name) {
  const field = element("input", { value: name, required: true, ariaLabel: "New name" });
  mend(name, field, { title: `Rename “${name}”`, text: "The name of another class merges the two.", yes: "Rename" });
}

function merge(name) {
  const others = shared.classes.filter((other) => other.name !== name).map((other) => new Option(other.name, other.name));
  const field = element("select", { required: true, ariaLabel: "Merge into" }, new Option("Choose a class", ""), ...others);
  mend(name, field, { title: `Merge “${name}” into`, text: "Its images and examples take the other class.", yes: "Merge" });
}

function remove(name) {
  const text = "Its images lose this label, and its examples no longer teach it. Examples, checked and certified images that you gave it become “No class fits”.";
  mend(name, null, { title: `Delete “${name}”?`, text, yes: "Delete" });
}

/** `field` holds the class's new name. Without one, it is deleted. */
async function mend(old, field, { title, text, yes }) {
  const seen = view.drawn;
  if (!(await confirm({ title, text: `${text} ${AFTERWARDS}${voids()}`, yes, fields: field ? [field] : [] }))) return;
  inTurn(async () => {
    const { summary } = await ask("rename_class", { old, new: field?.value ?? null }, seen).catch(notSaved(`the change to “${old}”`));
    await openClasses();
    announce(`Saved ${summary}. Relabel to have the model learn the classes as they now are.`);
  });
}
