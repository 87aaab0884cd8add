// Planning a random sample, checking it blind, and reading the certificate.

import { $, ask, complain, confirm, element, inTurn, notSaved, refresh, reported, row, shared, view, whole } from "./common.js";
import { picker } from "./picker.js";
import { sceneOf } from "./scene.js";
import { address, picture, requireLoaded } from "./seen.js";

let audit;
/** The image that is being checked, and its picker. */
let specimen = null;
let isSizeTyped = false;

const bar = (value) => element("progress", { value });

const rounded = (share) => `${Math.round(100 * share)}%`;
/** Rounded up, so that it stays a limit. */
const upperLimit = (share) => `${Math.ceil(100 * share - 1e-9)}%`;

/** A paragraph that is there only when it has something to say. */
const say = (id, text) => Object.assign($(id), { hidden: !text, textContent: text || "" });

const typedTerms = () => ({ max_error: Number(($("max-error").value / 100).toPrecision(10)), per_class: $("per-class").checked });
const bound = () => `${Number((100 * audit.max_error).toPrecision(10))}%`;

export async function openAudit(draw = null, seen = view.drawn) {
  audit = await ask("open_audit", { ...typedTerms(), draw }, seen);
  for (const stage of ["planning", "checking", "certified"]) $(stage).hidden = stage !== audit.stage;
  await refresh();
  ({ planning: showPlan, checking: showImage, certified: showCertificate })[audit.stage]();
}

function showPlan() {
  $("void").hidden = !audit.void;
  $("rough").hidden = audit.calibrated || !audit.has_confidences;
  $("supposed").hidden = audit.has_confidences;
  if (!isSizeTyped) $("draw").value = audit.suggested_draw ?? "";
  $("hopeless").hidden = audit.suggested_draw !== null;
  const open = `${whole(audit.for_review)} open images`;
  say("saving", audit.saves_work && `Against reviewing the ${open}, a sample of ${whole(audit.suggested_draw)} saves about ${whole(audit.likely_saved)}.`);
  say("no-saving", audit.suggested_draw && !audit.saves_work && `Reviewing the ${open} is probably less work than any sample.`);
  say("not-certifiable", audit.not_certifiable && `No audit certifies the flagged, unfamiliar or unknown images (${whole(audit.not_certifiable)}), which a person must see.`);
  const supposing = audit.catch?.supposes_no_misses ? ", even if none is" : "";
  say("catch-forecast", audit.catch && `The last column is the share of ${audit.catch.classes.join(", ")} that may be missed${supposing}. ${audit.catch.finding}`);
  $("likely-missed").hidden = !audit.catch;
  const rows = audit.forecast.map((f, at) => {
    const misses = audit.catch?.forecast[at];
    const missed = misses ? [`${upperLimit(misses.miss_bound)} (${upperLimit(misses.if_none)} if none)`] : [];
    return row(whole(f.draw), rounded(f.coverage), bar(f.coverage), `${rounded(f.low)} to ${rounded(f.high)}`, ...missed);
  });
  $("forecast").replaceChildren(...rows);
}

function showImage() {
  const [number, ...following] = audit.queue;
  following.forEach((next) => picture(next, "large"));
  $("audit-count").textContent = `Image ${whole(audit.checked + 1)} of ${whole(audit.drawn)}`;
  $("audit-bound").textContent = `To show an error of at most ${bound()}${audit.per_class ? " in each class" : ""}.`;
  $("audit-progress").value = audit.checked / audit.drawn;
  if (specimen?.address === address(number)) {
    specimen.chooser.redraw(); // What has been typed or ticked stays.
    return specimen.chooser.focus();
  }
  // A new element, so that the last image never stands in for one that is still loading.
  const scene = sceneOf(number, { isBlind: true });
  const image = Object.assign(scene.image, { id: "specimen" });
  $("checking").firstElementChild.replaceWith(scene.host);
  const isRegion = audit.regions.includes(number);
  $("audit-question").textContent = isRegion ? "What is in the blue box?" : "What is this?";
  $("audit-crop").replaceChildren(isRegion ? picture(number) : "");
  scene.read().catch((error) => isRegion && complain(error));
  const done = (names) =>
    reported(() => {
      const seen = view.drawn;
      if (names.length || !image.complete) requireLoaded(image);
      if (names.length && isRegion) requireLoaded($("audit-crop").firstChild);
      inTurn(() => check(image, number, names, seen));
    });
  specimen = { address: address(number), scene, chooser: picker($("audit-picker"), { done, takesDigits: true, isCheck: true }) };
}

async function check(image, number, names, seen) {
  if (image.dataset.answered) return; // A second key, pressed before the next image showed.
  image.dataset.answered = true;
  // If another tab has checked this image, move on, and say so.
  await ask("decide", { labels: { [number]: names }, is_check: true }, seen)
    .catch(notSaved(`the check “${names.join(", ") || "no class"}”`))
    .catch(complain);
  specimen = null;
  Object.assign(audit, await ask("audit_queue"));
  if (!audit.queue.length) return openAudit();
  await refresh();
  showImage();
}

function showCertificate() {
  $("verdict").textContent = `${whole(audit.certified)} of ${whole(audit.labelled)} labels certified`;
  const claim = audit.certified
    ? `With 95% confidence, at most ${bound()} of them are wrong${audit.per_class ? " in each class" : ""}.`
    : `The sample cannot show that any set has at most ${bound()} wrong.`;
  const found = `${whole(audit.wrong)} of ${whole(audit.checked)} checks disagreed with the model.`;
  $("claim").textContent = `${claim} ${found} The rows are marked in ${audit.output}.`;
  say("no-class", audit.no_class?.finding);
  say("catch", audit.catch?.finding);
  const rows = Object.entries(audit.classes).map(([name, c]) =>
    row(name, `${whole(c.certified)} of ${whole(c.labelled)}`, bar(c.certified / c.labelled), `${c.wrong} of ${c.checked}`),
  );
  $("coverage").replaceChildren(...rows);
  const misses = Object.entries(audit.misses).map(([name, m]) => row(name, `${m.missed} of ${m.in_checks}`, upperLimit(m.miss_bound)));
  $("misses").replaceChildren(...misses);
  $("caveat").hidden = audit.per_class || shared.classes.length < 2;
  const parts = [
    ["Certified, without your having to look", audit.certified - audit.certified_and_human],
    ["Certified, and also confirmed by you", audit.certified_and_human],
    ["Labelled by you, and not certified", audit.human_only],
    ...(audit.must_be_seen ? [["Flagged, unfamiliar or unknown, and still to be seen", audit.must_be_seen]] : []),
    [audit.must_be_seen ? "Others left to review" : "Left to review", audit.for_review - audit.must_be_seen],
    ["All images", audit.items],
  ];
  $("parts").replaceChildren(...parts.map(([name, count]) => row(name, whole(count))));
  $("review-rest").textContent = `Review the other ${whole(audit.for_review)}`;
  $("review-rest").hidden = !audit.for_review;
  $("export-certified").className = audit.for_review ? "" : "primary";
  $("draw-more").textContent = `Check ${whole(audit.next_draw)} more`;
  $("draw-more").hidden = !audit.next_round;
  say("further", audit.next_round?.finding);
  $("further").className = audit.next_round?.saves_work ? "" : "warning";
}

document.addEventListener("overview", () => {
  const { flagged, flagged_to_review: left, useless_flags } = shared;
  const toDo = `Flagged images still to review: ${whole(left)} of ${whole(flagged)}. ${useless_flags ?? ""}`;
  // During the checks, a count that falls would tell the checker which images are flagged.
  const isChecking = !$("audit").hidden && audit?.stage === "checking";
  $("only-found").hidden = !shared.has_boxes;
  say("flags", flagged && !isChecking && (left ? toDo : "Every flagged image has been reviewed."));
});
$("checking").onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && event.target.matches("input:placeholder-shown")) specimen?.scene.step(step);
};
$("max-error").onchange = $("per-class").onchange = () => $("max-error").reportValidity() && inTurn(() => openAudit());
$("draw-more").onclick = async () => {
  const [size, seen] = [audit.next_draw, view.drawn];
  const text = `${audit.next_round.finding} A round cannot be taken back, and counts only once all its images are checked.`;
  if (await confirm({ title: "Draw a further round?", text, yes: "Draw" })) inTurn(() => openAudit(size, seen));
};
$("draw").oninput = () => (isSizeTyped = $("draw").value !== "");
$("planning").onsubmit = async (event) => {
  event.preventDefault();
  const wantsForecast = document.activeElement === $("max-error");
  await inTurn(() => openAudit());
  const [size, seen] = [Number($("draw").value), view.drawn];
  if (wantsForecast || !size || audit.stage !== "planning" || audit.max_error !== typedTerms().max_error) return;
  if (size < audit.fewest_draw) return inTurn(() => openAudit(size, seen)); // Its refusal says why.
  const title = `Check ${whole(size)} images, for an error of at most ${bound()}?`;
  if (await confirm({ title, text: "The size and the bound cannot be changed afterwards.", yes: "Draw" })) inTurn(() => openAudit(size, seen));
};
