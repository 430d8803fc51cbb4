// The list of plans, and what is shown while there is none or the token is missing.

import { link, planPath } from "./api.js";
import { h } from "./dom.js";
import { count, percent } from "./format.js";
import { badge, cellsBar, note } from "./parts.js";

export function planList(page, chosen, isFirstPage) {
  const entry = ({ name, state, cells, planned }) =>
    h(
      "a.entry",
      { href: link(planPath(name)), "aria-current": name === chosen && "page" },
      h("span.line", h("b", { title: name }, name), badge(state)),
      cellsBar(cells),
      h("small", `${percent(cells.accepted + cells.failed, planned)} of ${count(planned, "cell")}`),
    );
  const turn = (text, cursor) => h("button.plain", { "data-action": "turnPlans", "data-cursor": cursor }, text);
  if (isFirstPage && !page.items.length) return [];
  return [
    h(
      "form",
      { "data-action": "openPlan" },
      h("input", { name: "plan", placeholder: "Open a plan by name", "aria-label": "Plan name", required: true }),
    ),
    h("div.entries", page.items.map(entry)),
    h("div.pager", !isFirstPage && turn("Newest", ""), page.next_cursor != null && turn("Older", page.next_cursor)),
  ];
}

export function welcome() {
  const address = new URL("plans", location.href);
  return h(
    "section.card.alone",
    h("h1", "No plans yet"),
    h("p", "A plan appears here as soon as it is in the ledger. To run a first one on made-up answers:"),
    h("pre.body", "callsheet init\ncallsheet simulate &\ncallsheet run plan.yaml"),
    h("p", "Or send this service a plan with its items in it:"),
    h("pre.body", `curl -H 'Content-Type: application/yaml' \\\n  --data-binary @plan.yaml ${address}`),
    note("The ", h("a", { href: "docs" }, "API reference"), " has every route."),
  );
}

export function signIn(wasRefused) {
  return h(
    "form.card.alone",
    { "data-action": "signIn" },
    h("h1", "Sign in"),
    h("p", "Enter this service's ", h("code", "CALLSHEET_TOKEN"), ". It is kept until you close the tab."),
    h(
      "div.filters",
      h("input", {
        type: "password",
        name: "token",
        "aria-label": "Token",
        required: true,
        autofocus: true,
        pattern: "[ -~]+",
      }),
      h("button", "Sign in"),
    ),
    wasRefused && h("p.notice", { role: "alert" }, "The service refused that token."),
  );
}
