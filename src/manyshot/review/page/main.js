// The tabs, and what works on all of them: undo and relabelling.

import { openAudit } from "./audit.js";
import { $, announce, ask, complain, inTurn, refresh, shared, whole, work } from "./common.js";
import { openGrid, showUndone } from "./grid.js";

const tabs = [...document.querySelectorAll("[data-tab]")];
let tab;

const LISTINGS = {
  first_set: () => ({
    intro: "A varied set to start from. Type each image's class, then press Relabel to label the rest.",
  }),
  examples: (found) => ({
    intro: `Of ${whole(found.examples)} examples, these may be mislabelled. Changes are saved as corrections; your files stay as they are.`,
    empty: "No example looks mislabelled, and no copies disagree.",
  }),
};

async function open(name) {
  tab = name;
  announce("");
  tabs.forEach((button) => (button.ariaCurrent = String(button.dataset.tab === name)));
  $("browse").hidden = name === "audit";
  $("audit").hidden = name !== "audit";
  if (name === "audit") return openAudit();
  if (name === "review") return openGrid();
  await openGrid({ numbers: [], empty: "" });
  // Not awaited: the other tabs stay usable while the model works.
  const show = (found) => tab === name && openGrid({ ...found, ...LISTINGS[name](found) });
  work(name).then((found) => inTurn(() => show(found)), complain);
}

async function undo() {
  const changed = await ask("undo", { only_checks: tab === "audit" });
  const what = changed.length === 1 ? `the label of ${changed[0].file}` : `${whole(changed.length)} labels`;
  announce(!changed.length ? "There is nothing to undo here." : tab === "audit" ? "Took back the last check." : `Took back ${what}.`);
  await (tab === "audit" ? openAudit() : showUndone(changed));
  await refresh();
}

function offerToRelabel() {
  const given = shared.given ? ` and ${whole(shared.given)} examples` : "";
  $("confirm-text").textContent = [
    `${shared.model} learns from your ${whole(shared.totals.reviewed)} reviewed images${given}, and replaces the model's labels in ${shared.table}.`,
    shared.predicted ? "The labels that this review began with are kept in a copy." : "",
    shared.predicted && !shared.given ? "To learn from earlier examples too, start the review with --examples." : "",
    shared.audited ? "This voids the audit and its certificate." : "",
  ].join(" ");
  $("confirm").returnValue = "";
  $("confirm").showModal();
}

async function relabel() {
  const { changed, examples } = await work("relabel");
  await inTurn(() => open("review"));
  announce(`Relabelled from ${whole(examples)} examples: ${whole(changed)} labels changed.`);
}

document.addEventListener("overview", () => {
  const { reviewed, certified, all } = shared.totals;
  document.title = `${shared.table} · manyshot review`;
  $("table").textContent = shared.table;
  $("tally").textContent = `${whole(reviewed)} of ${whole(all)} reviewed${certified ? `, ${whole(certified)} more certified` : ""}`;
  $("undo").disabled = !shared.can_undo;
  $("relabel").disabled = !reviewed && !shared.given;
  document.querySelector("[data-tab=audit]").disabled = !shared.predicted;
});
document.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key !== "z" || event.target.value) return;
  event.preventDefault();
  inTurn(undo);
});
tabs.forEach((button) => (button.onclick = () => inTurn(() => open(button.dataset.tab))));
$("review-rest").onclick = () => inTurn(() => open("review"));
$("undo").onclick = () => ($("grid").focus(), inTurn(undo));
$("relabel").onclick = offerToRelabel;
$("confirm").onclose = () => {
  $("grid").focus();
  if ($("confirm").returnValue === "yes") relabel().catch(complain);
};

inTurn(async () => {
  await refresh();
  document.querySelector("[data-tab=first_set]").hidden = shared.given > 0;
  const { queue } = await ask("audit_queue");
  // An open audit comes first, so that its checker has not seen the model's answers.
  await open(queue.length ? "audit" : shared.predicted || shared.given ? "review" : "first_set");
});
