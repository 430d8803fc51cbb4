// One audited pair: its two requests side by side, with the spans that may differ marked.

import { bytes, get, link, planPath } from "./api.js";
import { body, exactSwitch } from "./bodies.js";
import { h } from "./dom.js";
import { filters, namesOf, pager, planOf } from "./lists.js";
import { badge, facts, heading, note } from "./parts.js";

export async function contrastView(route) {
  const { exact, whole, ...query } = route.query;
  const [plan, page] = await Promise.all([planOf(route), get(route.path, { ...query, limit: 1 })]);
  const [pair] = page.items;
  route.isLive = false;

  async function side(which) {
    const cell = planPath(plan.name, "cells", pair[`${which}_cell_id`]);
    const request = await bytes(`${cell}/request`);
    return h(
      "div",
      h("div.line", h("h3", "Arm ", h("bdi", pair[`${which}_arm`])), h("a", { href: link(cell) }, "Cell and answer")),
      request && body(request, { isExact: exact, spans: pair[`${which}_spans`], isFolded: !whole }),
    );
  }

  const sides = pair && h("div.pair", { id: "pair" }, await Promise.all(["first", "second"].map(side)));
  const unfold =
    !whole &&
    sides?.querySelector(".gap") &&
    h("a", { href: link(route.path, { ...route.query, whole: 1 }) }, "Show the text left out");
  const verdict = pair?.ok
    ? note("Outside the ", h("mark", "marked"), " spans, the two requests are the same bytes. ", unfold)
    : h("p.notice", "A request of this pair is no longer the one that was audited.");
  return [
    heading(
      plan.name,
      `contrast ${pair?.contrast ?? query.contrast ?? ""}`,
      pair && badge(pair.ok ? "passed" : "failed"),
      exactSwitch(route),
    ),
    h(
      "section.card",
      filters(route, { model: namesOf(plan, "model") }, { contrast: query.contrast, exact }),
      pair
        ? [
            facts([
              ["Item", pair.item],
              ["Model", pair.model],
              ["Repeat", pair.repeat],
            ]),
            verdict,
            sides,
          ]
        : note("No pair matches."),
      pager(route, page, "pair"),
    ),
  ];
}
