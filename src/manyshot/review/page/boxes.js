// Naming a box that has just been drawn, and changing or removing another, while the enlarged view stays open.

import { $, inTurn, notSaved, shared, view } from "./common.js";
import { picker } from "./picker.js";
import { labelOf } from "./seen.js";

const HINT = "Drag to draw a box, and scroll to zoom.";
const ALL = " Box every such thing in this image, since Relabel takes the rest for background.";

/** What to call the answer that no class fits. */
export const refusalFor = ({ kind }) => ({ find: "Reject this find", "no box": "Nothing is here" })[kind];

/**
 * `own` has the enlarged row's `card` and the revision that was `seen`, and each step renews both.
 * The card is null once its box has been removed.
 */
export function boxEditor(own, scene, { step, focus, isOpen, onChanged }) {
  let selected = null;
  /** How many of the steps that Undo could take back were made here, where it can show them. */
  let steps = 0;

  const say = (text, isBad = false) => isOpen() && Object.assign($("box-note"), { textContent: text, className: isBad ? "warning" : "" });

  /** `request` is made when its turn comes, since an earlier step may give the row another number. */
  function take(what, said, request) {
    scene.select(null);
    inTurn(() => save(what, said, request(), 1));
  }

  async function save(what, said, request, count) {
    try {
      own.card = await step(own.card, ...request).catch(notSaved(what));
    } catch (error) {
      say(error.message.replace("Look again", "Close this view, look again"), true);
      throw error;
    }
    [own.seen, steps] = [view.drawn, steps + count];
    if (own.card && isOpen()) await scene.read(own.card.number);
    say(said);
    if (isOpen()) onChanged();
  }

  function select(box) {
    selected = box && { ...box, seen: own.seen };
    $("box-panel").hidden = !box;
    $("own-panel").hidden = Boolean(box);
    if (!box) return focus();
    const { number, region, time, seen } = selected;
    $("box-title").textContent = box.file ? labelOf(box) : "What is in this box?";
    $("remove-other").hidden = !box.is_drawn;
    const done = (names) => {
      const words = `“${names.join(", ") || "no class"}”`;
      if (box.file) take(`${words} for ${box.file}`, `Saved ${words}.`, () => ["decide", { labels: { [number]: names } }, seen]);
      else take(`the box ${words}`, `Saved the box ${words}.${["image", "no box", "find"].includes(own.card.kind) ? ALL : ""}`, () => ["draw_box", { number: own.card.number, box: region, names, time }, own.seen]);
    };
    picker($("box-picker"), { takesDigits: true, ticked: shared.multi_label ? (box.labels ?? []) : [], none: refusalFor(box), done });
  }

  function remove() {
    const { number, is_drawn, file, seen } = selected ?? { ...own.card, seen: own.seen };
    if (is_drawn) take(`removing ${file}`, "Removed the box.", () => ["remove_box", { number }, seen]);
    else if (selected && !file) scene.select(null);
  }

  function undo() {
    if (selected && !selected.file) scene.select(null);
    else inTurn(() => (steps ? save("the Undo", `Took back ${shared.undoes}.`, ["undo", {}, own.seen], -1) : say("Close this view to undo earlier steps.")));
  }

  $("remove-own").onclick = $("remove-other").onclick = remove;
  $("box-cancel").onclick = () => scene.select(null);
  $("shown").classList.add("drawable");
  say(HINT);
  return { select, remove, undo };
}
