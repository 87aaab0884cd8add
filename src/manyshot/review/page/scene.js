// An enlarged image with its boxes. The wheel zooms, a drag draws a box, and a clip has a slider for its frames.

import { ask, element } from "./common.js";
import { address, frameAt, hasLoaded, labelOf, picture } from "./seen.js";

const SHORTEST_DRAG = 5; // Pixels of the screen.
const NARROWEST = 32; // Pixels of the image.
const ZOOM_PER_PIXEL = 1.004; // Of the wheel's travel.

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const isSame = (one, other) => String(one) === String(other);

/**
 * `marks` gives the extras for the row's own picture. A scene that `isBlind` has no other box.
 * With `onSelect` boxes can be drawn. It gets another box's card, or `{ region, time }` for a new box, or null to go back to the row itself.
 */
export function sceneOf(number, { marks = () => [], decidingTime = null, isBlind = false, onSelect = null } = {}) {
  const image = picture(number, "large", ...marks(), frameAt(decidingTime));
  const overlay = shape("svg", { "aria-hidden": true });
  const slider = element("input", { type: "range", min: 0, ariaLabel: "Frame", oninput: () => showFrame(slider.valueAsNumber) });
  const words = element("small", {});
  const player = element("div", { className: "player", hidden: true }, element("kbd", {}, "← →"), slider, words);
  const host = element("div", { className: "scene" }, image, overlay, player);
  let scene = null;
  /** The window and time that the picture shows, and those that it is to show next. */
  let [shown, wanted] = [null, null];
  let selected = null;
  let drag = null;
  let loading = Promise.resolve();

  async function read(newNumber = number) {
    number = newNumber;
    scene = await ask("scene", { number, is_blind: isBlind });
    if (!isSame(scene.reach, shown?.reach)) {
      const isNew = !shown;
      shown = wanted = { reach: scene.reach, window: scene.reach, time: scene.time };
      if (!isNew || scene.frames.length) load();
    }
    player.hidden = scene.frames.length < 2;
    slider.max = scene.frames.length - 1;
    draw();
  }

  /** One request at a time, however fast the wheel turns. */
  function load() {
    const turn = (loading = loading.then(async () => {
      if (turn !== loading) return;
      const next = wanted;
      const isZoomed = next && !isSame(next.window, next.reach);
      const hasMarks = !isZoomed && next?.time === scene?.time;
      const frame = frameAt(scene?.frames.length ? next.time : decidingTime);
      image.src = address(number, "large", ...(hasMarks ? marks() : []), isZoomed && `window=${next.window}`, frame);
      await image.decode().catch(() => {});
      shown = next ?? shown;
      draw();
    }));
  }

  function show(changes) {
    wanted = { ...wanted, ...changes };
    load();
  }

  const showFrame = (index) => show({ time: scene.frames[clamp(index, 0, scene.frames.length - 1)] });

  function draw() {
    if (!scene || !overlay.clientWidth) return;
    const size = 13 * Math.max(shown.window[2] / overlay.clientWidth, shown.window[3] / overlay.clientHeight);
    const outline = ([x, y, width, height], className, text = "", isTile = false) => {
      const beside = y - shown.window[1] > 1.4 * size ? y - size / 3 : y + height + size;
      const words = (place) => shape("text", { ...place, "font-size": size, "stroke-width": size / 4 }, text);
      // Beside a tile is another, so its label is cut off at its edge.
      const label = isTile ? shape("svg", { x, y, width, height }, words({ x: size / 3, y: 1.2 * size })) : words({ x, y: beside });
      return shape("g", { class: className }, shape("rect", { x, y, width, height, class: "rim" }), shape("rect", { x, y, width, height }), label);
    };
    const area = ({ region }) => region[2] * region[3];
    const others = scene.boxes.filter((box) => box.time === shown.time).sort((a, b) => area(b) - area(a)).map((box) => {
      const state = box.number === selected?.number ? "chosen" : box.status === "unknown" ? "rejected" : box.state;
      return Object.assign(outline(box.region, `other ${state}`, labelOf(box), box.kind === "tile"), { card: box });
    });
    const own = scene.region ? [outline(scene.region, selected ? "other" : "chosen")] : [];
    const sketch = drag?.region ?? (selected && !selected.file && selected.time === shown.time && selected.region);
    overlay.setAttribute("viewBox", shown.window.join(" "));
    overlay.replaceChildren(...others, ...own, ...(sketch ? [outline(sketch, "chosen")] : []));
    const place = scene.frames.indexOf(shown.time);
    slider.value = scene.frames.indexOf(wanted.time);
    words.textContent = `Frame ${place + 1} of ${scene.frames.length}, at ${shown.time} s${shown.time === decidingTime ? ", which decided the label" : ""}`;
  }

  /** In pixels of the image, and within what is shown of it. */
  function pointOf({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(overlay.getScreenCTM().inverse());
    const [left, top, width, height] = shown.window;
    return [Math.round(clamp(x, left, left + width)), Math.round(clamp(y, top, top + height))];
  }

  function select(box) {
    selected = box;
    draw();
    onSelect(box);
  }

  host.onwheel = (event) => {
    if (!scene) return;
    event.preventDefault();
    const [point, { reach }] = [pointOf(event), scene];
    const share = clamp((wanted.window[2] / reach[2]) * ZOOM_PER_PIXEL ** event.deltaY, Math.min(1, NARROWEST / Math.min(reach[2], reach[3])), 1);
    const size = [0, 1].map((axis) => Math.round(share * reach[axis + 2]));
    // What is under the pointer stays there.
    const corner = [0, 1].map((axis) => {
      const start = point[axis] - ((point[axis] - shown.window[axis]) * size[axis]) / shown.window[axis + 2];
      return Math.round(clamp(start, reach[axis], reach[axis] + reach[axis + 2] - size[axis]));
    });
    show({ window: [...corner, ...size] });
  };
  overlay.onpointerdown = (event) => {
    if (!onSelect || !scene || !hasLoaded(image) || event.button) return;
    event.preventDefault(); // The focus stays in the picker.
    overlay.setPointerCapture(event.pointerId);
    drag = { event, from: pointOf(event), under: event.target.closest("g")?.card ?? null, region: null };
  };
  overlay.onpointermove = (event) => {
    if (!drag || (!drag.region && Math.hypot(event.clientX - drag.event.clientX, event.clientY - drag.event.clientY) < SHORTEST_DRAG)) return;
    const [[x, y], [left, top]] = [pointOf(event), drag.from];
    drag.region = [Math.min(x, left), Math.min(y, top), Math.abs(x - left), Math.abs(y - top)];
    draw();
  };
  overlay.onpointerup = overlay.onpointercancel = ({ type }) => {
    if (!drag) return;
    const { region, under } = drag;
    drag = null;
    if (type === "pointercancel") draw();
    else select(region ? (region[2] && region[3] ? { region, time: shown.time } : null) : under);
  };
  new ResizeObserver(draw).observe(host);

  /** Returns whether there are frames to step through. */
  const step = (by) => !player.hidden && (showFrame(scene.frames.indexOf(wanted.time) + by), true);
  return { host, image, read, reload: load, select, step };
}
