// The search box, and "More like this".

import { $, complain, inTurn, shared, singly, view, whole, workNext } from "./common.js";
import { chosenCards } from "./grid.js";

/** `show` gets the results, as a listing for the grid. */
export function offerSearch(show) {
  const search = (query) => {
    $("grid").focus();
    workNext("search", true, view.drawn, query).then((found) => inTurn(() => show(listingOf(found))), complain);
  };
  $("search").onsubmit = (event) => {
    event.preventDefault();
    if ($("words").value.trim()) search({ text: $("words").value });
  };
  $("words").onkeydown = ({ key }) => {
    if (key === "Escape") $("grid").focus();
  };
  $("more-like").onclick = singly(() => {
    $("words").value = "";
    if (chosenCards().length) search({ like: chosenCards().map(({ number }) => number) });
  });
}

function listingOf({ numbers, text, like }) {
  const what = like > 1 ? `those ${whole(like)} images` : like ? "that image" : `“${text}”`;
  const rest = shared.predicted || shared.given ? "" : "Label the First set too, so that Relabel learns what else there is.";
  const intro = `The unreviewed images most like ${what}, best first. Select the right ones, and type their class. ${rest}`;
  return { numbers, intro, empty: "Every image has been reviewed.", assigns: true };
}
