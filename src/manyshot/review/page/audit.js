// Planning a random sample, checking it blind, and reading the certificate.

import { $, ask, complain, element, inTurn, percent, refresh, shared, whole } from "./common.js";
import { picker } from "./picker.js";
import { requireLoaded } from "./seen.js";

let audit;

const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
const bar = (value) => element("progress", { value });

const typedTerms = () => ({ max_error: Number(($("max-error").value / 100).toPrecision(10)), per_class: $("per-class").checked });
const bound = () => `${Number((100 * audit.max_error).toPrecision(10))}%`;

export async function openAudit(draw = null) {
  audit = await ask("open_audit", { ...typedTerms(), draw });
  for (const stage of ["planning", "checking", "certified"]) $(stage).hidden = stage !== audit.stage;
  await refresh();
  ({ planning: showPlan, checking: showImage, certified: showCertificate })[audit.stage]();
}

function showPlan() {
  $("void").hidden = !audit.void;
  $("rough").hidden = audit.calibrated || !audit.has_confidences;
  $("supposed").hidden = audit.has_confidences;
  $("draw").value = audit.suggested_draw ?? "";
  $("hopeless").hidden = audit.suggested_draw !== null;
  $("forecast").replaceChildren(...audit.forecast.map((f) => row(whole(f.draw), percent(f.coverage), bar(f.coverage))));
}

function showImage() {
  const [number, ...following] = audit.queue;
  // A new element, so that the last image never stands in for one that is still loading.
  $("specimen").replaceWith(element("img", { id: "specimen", src: `image/${number}?large`, alt: "This image is missing or cannot be read" }));
  const image = $("specimen");
  following.forEach((next) => element("img", { src: `image/${next}?large` }));
  $("audit-count").textContent = `Image ${whole(audit.checked + 1)} of ${whole(audit.drawn)}`;
  $("audit-bound").textContent = `To show an error of at most ${bound()}${audit.per_class ? " in each class" : ""}.`;
  $("audit-progress").value = audit.checked / audit.drawn;
  const done = (names) => {
    try {
      if (names.length || !image.complete) requireLoaded(image);
      inTurn(() => check(number, names));
    } catch (error) {
      complain(error);
    }
  };
  picker($("audit-picker"), { done, digitKeys: true });
}

async function check(number, names) {
  if (number !== audit.queue[0]) return; // A second key, pressed before the next image showed.
  await ask("decide", { labels: { [number]: names }, is_check: true });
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
  const rows = Object.entries(audit.classes).map(([name, c]) =>
    row(name, `${whole(c.certified)} of ${whole(c.labelled)}`, bar(c.certified / c.labelled), `${c.wrong} of ${c.checked}`),
  );
  $("coverage").replaceChildren(...rows);
  const misses = Object.entries(audit.misses).map(([name, m]) => row(name, `${m.missed} of ${m.in_checks}`, percent(m.miss_bound)));
  $("misses").replaceChildren(...misses);
  $("caveat").hidden = audit.per_class;
  $("review-rest").textContent = `Review the other ${whole(shared.totals.open)}`;
  $("draw-more").textContent = `Check ${whole(audit.next_draw)} more`;
  $("draw-more").hidden = !audit.next_draw || audit.next_draw >= shared.totals.open;
}

$("max-error").onchange = $("per-class").onchange = () => inTurn(() => openAudit());
$("draw-more").onclick = () => inTurn(() => openAudit(audit.next_draw));
$("planning").onsubmit = (event) => {
  event.preventDefault();
  // A draw is for good, so it waits until the forecast for these terms has been shown.
  const { max_error, per_class } = typedTerms();
  const isForecast = max_error === audit.max_error && per_class === audit.per_class && document.activeElement !== $("max-error");
  const draw = isForecast ? Number($("draw").value) : null;
  inTurn(() => openAudit(draw));
};
