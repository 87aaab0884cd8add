// Which cards a person has had the chance to look at: loaded, wholly in view, and not just in passing.

import { element, shared } from "./common.js";

const GLANCE = 250; // Milliseconds.

/** `extras` are "large", and the other parts of a query that review/pictures.py lists. */
export function address(number, ...extras) {
  // In another edition the number is another image's, which the browser's cache must not supply.
  const query = [...extras, shared.edition && `edition=${shared.edition}`].filter(Boolean).join("&");
  return `image/${number}${query && `?${query}`}`;
}

export const boxOf = (card) => card.where && `where=${card.where}`;

/** Relabel may choose another frame, which the browser's cache must not hide. */
export const frameAt = (time) => time !== null && `time=${time}`;

/** A file is decoded once for all its regions that are among these cards. */
export function thumbnailOf(card, cards) {
  const ofItsFile = cards.filter((other) => other.region && other.file_number === card.file_number).map(({ number }) => number);
  return picture(card.number, boxOf(card), frameAt(card.kind === "clip" ? card.time : null), card.region && ofItsFile.length > 1 && `among=${ofItsFile}`);
}

const STATUSES = { ok: "No class", unknown: "No class fits", pending: "Unlabelled" };

export const boxesOf = ({ boxes }) => (boxes > 1 ? `${boxes} boxes` : "1 box");

export function labelOf({ labels, kind, status, state, boxes }) {
  if (labels.length) return labels.join(", ");
  if (boxes && status === "pending") return boxesOf({ boxes });
  if (kind === "no box" && status !== "unreadable") return "No box";
  return kind === "find" && status === "unknown" && state !== "open" ? "Rejected" : (STATUSES[status] ?? status);
}

export function picture(number, ...extras) {
  const onerror = ({ target }) => (target.alt = "This image is missing or cannot be read");
  return element("img", { src: address(number, ...extras), alt: "", onerror });
}

export const hasLoaded = (image) => image.complete && image.naturalWidth > 0;
export const isBroken = (image) => image.complete && !image.naturalWidth;

export function requireLoaded(image) {
  if (hasLoaded(image)) return;
  throw new Error(image.complete ? "This image is missing or cannot be read, so nothing was saved." : "This image has not loaded yet, so nothing was saved.");
}

/** Watch the children of `grid`. `wasSeen` takes a child's position. */
export function watch(grid) {
  const seen = new Set();
  const since = new Map();
  const isLongEnough = (index) => performance.now() - since.get(index) >= GLANCE;

  function look() {
    const frame = grid.getBoundingClientRect();
    [...grid.children].forEach((card, index) => {
      const image = card.querySelector("img");
      const { top, bottom } = image.getBoundingClientRect();
      if (isLongEnough(index)) seen.add(index);
      if (top < frame.top - 1 || bottom > frame.bottom + 1 || !hasLoaded(image)) since.delete(index);
      else if (!since.has(index)) since.set(index, performance.now());
    });
  }

  grid.addEventListener("scroll", look);
  grid.addEventListener("load", look, true);
  new ResizeObserver(look).observe(grid);
  return {
    restart: () => (seen.clear(), since.clear(), look()),
    wasSeen: (index) => seen.has(index) || isLongEnough(index),
  };
}
