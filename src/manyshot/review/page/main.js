// The page's tabs, and what works on all of them: catching up, undo, relabelling and export.

import { openAudit } from "./audit.js";
import { openClasses } from "./classes.js";
import { $, announce, ask, complain, confirm, element, forgetNews, inTurn, queue, refresh, shared, view, whole, work } from "./common.js";
import { openGrid, redrawGrid, showUndone, withoutKeys } from "./grid.js";
import { drawGroups } from "./groups.js";

const tabs = [...document.querySelectorAll("[data-tab]")];
let tab;
let isRelabelling = false;
let isCatchingUp = false;
/** The edition of the rows that are drawn. In another, their numbers mean other images. */
let edition;

const LISTINGS = {
  first_set: () => ({
    intro: "A varied set to start from. Type each image's class, then press Relabel to label the rest.",
  }),
  examples: (found) => ({
    intro: `Of ${whole(found.examples)} examples, these may be mislabelled, or were fixed by you. Changes are saved as corrections; your files stay as they are.`,
    empty: "No example looks mislabelled, and no copies disagree.",
  }),
};

async function open(name, listing = null, onlyClass = undefined) {
  tab = name;
  announce("");
  tabs.forEach((button) => (button.ariaCurrent = String(button.dataset.tab === name)));
  $("audit").hidden = name !== "audit";
  $("class-list").hidden = name !== "classes";
  $("browse").hidden = ["audit", "classes"].includes(name);
  if (name === "audit") return openAudit();
  if (name === "classes") return openClasses();
  if (name === "review") return openGrid(listing, onlyClass);
  await openGrid({ numbers: [], empty: "", assigns: true });
  // Not awaited: the other tabs stay usable while the model works.
  const show = (found) => tab === name && openGrid({ ...found, ...LISTINGS[name](found), assigns: true });
  work(name).then((found) => inTurn(() => show(found)), complain);
}

/** Draw what other browser tabs and programs have changed. Keys pressed meanwhile still count as from the old view. */
async function catchUp() {
  await refresh();
  const revision = view.answered;
  if (shared.edition === edition) {
    await (tab === "audit" ? openAudit() : tab === "classes" ? openClasses() : redrawGrid());
    view.drawn = revision;
    return;
  }
  [edition, view.drawn] = [shared.edition, revision];
  await withoutKeys(open(tab), 0);
  announce("The table's rows were changed by another program, so the page has read them again.");
}

async function undo() {
  await refresh();
  const what = shared.undoes;
  if (shared.undoes_a_check && tab !== "audit") await open("audit"); // Elsewhere the model's answer would show.
  const changed = await ask("undo", { only_checks: tab === "audit" }).finally(refresh);
  const hasUndone = what && (changed.length || tab !== "audit");
  if (tab === "audit" || (tab === "classes" && !changed.length)) await open(tab);
  else if (!changed.length) hasUndone && (await open("review"));
  else if (tab === "classes" || !(await showUndone(changed))) {
    await open("review", { numbers: changed.map((card) => card.number), intro: "These are the images that Undo has just changed." });
  }
  announce(hasUndone ? `Took back ${what}.` : "There is nothing to undo here.");
}

/** `named` is the class that the last step gave to some of a group. Relabel then completes that step, unasked if nothing is at stake. */
async function offerToRelabel(named = null) {
  await inTurn(catchUp);
  const seen = view.drawn;
  if (named && shared.given && !shared.audited && !Object.keys(shared.paid_for).length) return relabel(true, seen, named);
  const given = shared.given ? ` and ${whole(shared.given)} examples` : "";
  const text = [
    `${shared.model} learns from your ${whole(shared.totals.reviewed)} reviewed images${given}, and replaces the model's labels in ${shared.table}.`,
    ...Object.entries(shared.paid_for).map(([model, rows]) => `That includes ${whole(rows)} labels from ${model}, which may be better.`),
    "The table as it is now is kept in a copy, and Undo puts it back.",
    shared.predicted && !shared.given ? "To learn from earlier examples too, start the review with --examples." : "",
    shared.audited ? "This voids the audit and its certificate." : "",
  ].join(" ");
  if (await confirm({ title: named ? `Relabel, to find more of “${named}”?` : "Relabel?", text, yes: "Relabel" })) relabel(true, seen, named);
}

/** Without `start`, it follows a Relabel that was begun before this page loaded. */
async function relabel(start, seen, named = null) {
  try {
    $("relabel").disabled = $("unfamiliar").hidden = isRelabelling = true;
    const outcome = work("relabel", start, seen, { joins_last_step: Boolean(named) });
    const { changed, examples, dropped, copy } = await outcome.finally(() => (isRelabelling = false));
    if (named) shared.show = $("show").value = "open";
    await withoutKeys(inTurn(() => open("review", null, named ?? undefined)));
    const more = named ? `Below are the other images that the model now calls “${named}”, for you to review. ` : "";
    const gone = dropped.map((name) => ` The class “${name}” had no example left, and is gone.`).join("");
    announce(`${more}Relabelled from ${whole(examples)} examples: ${whole(changed)} labels changed. The last table is kept as ${copy}.${gone}`);
  } catch (error) {
    $("relabel").disabled = false;
    complain(error);
    queue(refresh);
  }
}

async function offerToExport() {
  const form = element("select", { ariaLabel: "Form" }, new Option("One table", ""), new Option("A folder for each class", "folders"));
  const trusted = element("input", { type: "checkbox" });
  const fields = [form, element("label", {}, trusted, " Only labels that are certified, or yours")];
  const text = `This writes the labels, with your corrections, under a new name beside ${shared.table}.`;
  if (!(await confirm({ title: "Export", text, yes: "Export", fields }))) return;
  inTurn(async () => {
    const { items, files, output } = await ask("export", { folders: Boolean(form.value), trusted: trusted.checked });
    announce(`Wrote ${form.value ? `${whole(files)} images` : `${whole(items)} rows`} to ${output}.`);
  });
}

document.addEventListener("overview", () => {
  const { reviewed, certified, open, all } = shared.totals;
  document.title = `${shared.table} · manyshot review`;
  $("table").textContent = shared.table;
  $("tally").textContent = `${whole(reviewed)} of ${whole(all)} reviewed${certified ? `, ${whole(certified)} more certified, ${whole(open)} left` : ""}`;
  $("undo").disabled = !shared.can_undo;
  $("undo").title = shared.can_undo ? `Take back ${shared.undoes}` : "";
  $("relabel").disabled = isRelabelling || (!reviewed && !shared.given);
  $("order").querySelector("[value=oddest]").hidden = !shared.has_oddness;
  $("drift").hidden = !shared.drift || tab === "audit";
  drawGroups(isRelabelling || tab === "audit" ? [] : shared.groups, offerToRelabel);
  document.querySelector("[data-tab=audit]").disabled = !shared.predicted;
});
document.addEventListener("keydown", (event) => {
  // A keyboard for another script has a letter of its own on that key.
  const isZ = /^[a-z]$/i.test(event.key) ? event.key.toLowerCase() === "z" : event.code === "KeyZ";
  const isTyping = event.target.matches("input") && event.target.value;
  if (!(event.ctrlKey || event.metaKey) || event.shiftKey || event.altKey || !isZ || isTyping || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  if (!event.repeat) withoutKeys(inTurn(undo), 0);
});
document.addEventListener("behind", () => {
  if (isCatchingUp) return;
  isCatchingUp = true;
  queue(() => catchUp().finally(() => (isCatchingUp = false)));
});
// Any answer tells whether the page is behind.
const askForNews = () =>
  document.hidden ||
  queue(async () => {
    await ask("status");
    if (isCatchingUp) forgetNews();
  });
window.addEventListener("focus", askForNews);
document.addEventListener("visibilitychange", askForNews);
tabs.forEach((button) => (button.onclick = () => inTurn(() => open(button.dataset.tab))));
$("review-rest").onclick = () => inTurn(() => ((shared.show = $("show").value = "open"), open("review")));
$("undo").onclick = () => ($("grid").focus(), withoutKeys(inTurn(undo), 0));
$("relabel").onclick = () => offerToRelabel();
$("export").onclick = $("export-certified").onclick = offerToExport;

inTurn(async () => {
  const status = await ask("status");
  const isUnderWay = status.running && status.work === "relabel";
  await refresh();
  [edition, view.drawn] = [shared.edition, view.answered];
  document.querySelector("[data-tab=first_set]").hidden = shared.given > 0;
  $("show").querySelector("[value=examples]").hidden = !shared.given;
  if (shared.has_oddness && shared.classes.length < 2) $("order").value = "oddest";
  const hasChecksToDo = (await ask("audit_queue")).queue.length > 0;
  // An open audit comes first, so that its checker has not seen the model's answers.
  await open(hasChecksToDo ? "audit" : shared.predicted || shared.given || isUnderWay ? "review" : "first_set");
  if (isUnderWay) relabel(false);
});
