// "Is this a new class?", asked about each group of images that resemble each other and no example.

import { $, announce, ask, element, inTurn, notSaved, refresh, whole } from "./common.js";
import { showSideBySide } from "./detail.js";
import { send, withoutKeys } from "./grid.js";

const MOST_LISTED = 6;

/** `onNamed` gets the class, once the images that were shown have it. */
export function drawGroups(groups, onNamed) {
  const buttons = groups.slice(0, MOST_LISTED).map(({ group, images }, place) => {
    const onclick = () => withoutKeys(inTurn(() => askAbout(group, onNamed)), 0);
    const text = groups.length > 1 ? `Group ${group}: ${whole(images)} images` : "Look at them";
    return element("button", { onclick }, ...(place ? [] : [element("kbd", {}, "?"), " "]), text);
  });
  const what = groups.length > 1 ? `In each of ${whole(groups.length)} groups, the` : whole(groups[0]?.images ?? 0);
  const question = element("span", {}, element("b", {}, "Is this a new class?"), ` ${what} images resemble each other, and none of the examples.`);
  $("unfamiliar").replaceChildren(question, ...buttons);
  $("unfamiliar").hidden = !groups.length;
}

async function askAbout(group, onNamed) {
  const { cards, total } = await ask("unfamiliar_group", { group });
  const which = total > cards.length ? `These are the ${cards.length} most typical of ${whole(total)} images that` : `These ${total} images`;
  const caption = `${which} resemble no example. Type a new name, or choose a class. The images that you see get it as your label, and Relabel then looks for more.`;

  async function name(names, chosen, seen) {
    const [card] = await send("decide", chosen, () => names, seen);
    onNamed(card.labels[0]); // Not awaited, since it takes its own turns.
  }

  async function dismiss(seen) {
    await ask("dismiss_group", { numbers: cards.map((card) => card.number) }, seen).catch(notSaved("your answer about the group"));
    await refresh();
    announce("You will not be asked about this group again. Its images are still to review.");
  }

  const decide = (names, cardsFor, seen) => inTurn(() => (names.length ? name(names, cardsFor(), seen) : dismiss(seen)));
  showSideBySide(cards, { title: "Is this a new class?", caption, none: "No, and do not ask again", decide });
}
