// The page's tabs, and what works on all of them: catching up, undo, relabelling and export.

import { openAudit } from "./audit.js";
import { openClasses } from "./classes.js";
import { $, announce, ask, complain, confirm, element, forgetNews, inTurn, isUndo, queue, refresh, shared, view, whole, work } from "./common.js";
import { followRows, openGrid, redrawGrid, showUndone, withoutKeys } from "./grid.js";
import { drawGroups } from "./groups.js";
import { offerSearch } from "./search.js";

const tabs = [...document.querySelectorAll("[data-tab]")];
let tab;
let isRelabelling = false;
let isCatchingUp = false;

const LISTINGS = {
  first_set: () => ({
    intro: "A varied set to start from. Type each image's class, or enlarge it and draw a box around each thing to find. Search for a class that is not here. Then press Relabel to label the rest.",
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
  if (shared.edition === view.edition) {
    await (tab === "audit" ? openAudit() : tab === "classes" ? openClasses() : redrawGrid());
    view.drawn = revision;
    return;
  }
  if (isRelabelling) return; // It is about to show its own rows.
  await withoutKeys(openAnew(tab), 0);
  announce("The table's rows were changed by another tab or program, so the page has read them again.");
}

/** As `open`, after the rows may have got other numbers. */
async function openAnew(...place) {
  await refresh();
  [view.edition, view.drawn] = [shared.edition, view.answered];
  await open(...place);
}

async function undo() {
  await refresh();
  const what = shared.undoes;
  if (shared.undoes_a_check && tab !== "audit") await open("audit"); // Elsewhere the model's answer would show.
  const changed = await ask("undo", { only_checks: tab === "audit" }).finally(refresh);
  if (shared.edition !== view.edition) await (changed.length && !$("browse").hidden ? followRows() : openAnew($("browse").hidden ? tab : "review"));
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
    shared.looks_for_things
      ? `${shared.model} learns from your ${whole(shared.totals.reviewed)} reviewed rows${given}, and looks for such things in every image. Its finds replace the rows of ${shared.table} that you have not reviewed.`
      : `${shared.model} learns from your ${whole(shared.totals.reviewed)} reviewed images${given}, and replaces the model's labels in ${shared.table}.`,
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
    const { changed, finds, examples, dropped, copy, verdict } = await work("relabel", start, seen, { joins_last_step: Boolean(named) });
    if (named) shared.show = $("show").value = "open";
    await withoutKeys(inTurn(() => ((isRelabelling = false), openAnew("review", null, named ?? undefined))));
    const more = named ? `Below are the other images that the model now calls “${named}”, for you to review. ` : "";
    const gone = dropped.map((name) => ` The class “${name}” had no example left, and is gone.`).join("");
    const outcome = finds === null ? `${whole(changed)} labels changed` : `${whole(finds)} finds to review`;
    announce(`${more}Relabelled from ${whole(examples)} examples: ${outcome}. The last table is kept as ${copy}.${gone}\n${verdict}`.trim());
  } catch (error) {
    $("relabel").disabled = isRelabelling = false;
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
  $("attribute").hidden = !shared.attribute;
  $("attribute").textContent = `This page reviews and exports only “${shared.attribute}”. For another attribute, run manyshot review with its name after --attribute.`;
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
  const isTyping = event.target.matches("input") && event.target.value;
  if (!isUndo(event) || isTyping || document.querySelector("dialog[open]")) return;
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
offerSearch((listing) => $("browse").hidden || withoutKeys(open("review", listing), 0));
$("relabel").onclick = () => offerToRelabel();
$("export").onclick = $("export-certified").onclick = offerToExport;

inTurn(async () => {
  const status = await ask("status");
  const isUnderWay = status.running && status.work === "relabel";
  await refresh();
  [view.edition, view.drawn] = [shared.edition, view.answered];
  document.querySelector("[data-tab=first_set]").hidden = shared.given > 0;
  $("show").querySelector("[value=examples]").hidden = !shared.given;
  if (shared.has_oddness && shared.classes.length < 2) $("order").value = "oddest";
  const hasChecksToDo = (await ask("audit_queue")).queue.length > 0;
  // An open audit comes first, so that its checker has not seen the model's answers.
  await open(hasChecksToDo ? "audit" : shared.predicted || shared.given || isUnderWay ? "review" : "first_set");
  if (isUnderWay) relabel(false);
});
