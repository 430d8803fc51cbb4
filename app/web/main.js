// Picks the view for the address, keeps it fresh, and carries out what the user asks.

import { Problem, download, get, link, planPath, post, token } from "./api.js";
import { cellView } from "./cell.js";
import { contrastView } from "./contrast.js";
import { h, patch } from "./dom.js";
import { count } from "./format.js";
import { planList, signIn, welcome } from "./home.js";
import { attemptsView, cellsView } from "./lists.js";
import { planView } from "./plan.js";
import { sample } from "./providers.js";

const REFRESH_MS = 1000;
const LISTED_PLANS = 20;
const VIEWS = new Map([
  ["", planView],
  ["cells", cellsView],
  ["attempts", attemptsView],
  ["audit", contrastView],
]);

const element = (id) => document.getElementById(id);

let route;
let plansCursor = "";
let turn = 0; // of the latest refresh; the answers to an earlier one are dropped
let timer;

function readRoute() {
  const [path, search] = location.hash.slice(2).split("?");
  // No plan's name and no id needs escaping, so the parts are taken as they are.
  const [, plan, section = "", id] = path.split("/");
  const remembered = new Map();
  return {
    plan,
    id,
    path: plan && planPath(plan, ...[section, id].filter(Boolean)),
    query: Object.fromEntries(new URLSearchParams(search)),
    view: section === "cells" && id ? cellView : (VIEWS.get(section) ?? planView),
    isLive: true, // a view that can no longer change clears this
    isShown: false,
    async remember(key, load, lifetime_ms = Infinity) {
      if (!(remembered.get(key)?.until > Date.now())) {
        remembered.set(key, { value: await load(), until: Date.now() + lifetime_ms });
      }
      return remembered.get(key).value;
    },
  };
}

async function content(shown, fleet) {
  try {
    return shown.plan ? await shown.view(shown, fleet) : welcome();
  } catch (error) {
    if (![404, 422].includes(error.status)) throw error;
    return h("section.card.alone", h("h1", "Not found"), h("p", error.message));
  }
}

function show(...children) {
  if (!route.isShown) element("view").replaceChildren();
  patch(element("view"), children);
  route.isShown = true;
}

async function update(isCurrent) {
  const [fleet, plans] = await Promise.all([get("fleet"), get("plans", { cursor: plansCursor, limit: LISTED_PLANS })]);
  if (!isCurrent()) return;
  sample(fleet);
  if (!route.plan && plans.items.length) {
    // Fixed in the address, so that a newer plan cannot slide under a button.
    history.replaceState(null, "", link(planPath(plans.items[0].name)));
    route = readRoute();
  }
  const children = (route.isLive || !route.isShown) && (await content(route, fleet));
  if (!isCurrent()) return;
  if (children) show(children);
  patch(element("plans"), planList(plans, route.plan, !plansCursor));
  patch(element("workers"), h(`span.badge.${fleet.workers ? "good" : "quiet"}`, count(fleet.workers, "worker")));
  document.title = route.plan ? `${route.plan} · Callsheet` : "Callsheet";
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  const began = performance.now();
  const failure = await update(() => mine === turn).catch((error) => error);
  if (mine !== turn) return;
  const needsToken = failure?.status === 401;
  const isStale = Boolean(failure) && !needsToken;
  if (needsToken) {
    route = readRoute();
    patch(element("plans"));
    patch(element("workers"));
    show(signIn(token.get() != null));
    token.forget();
  }
  element("sign-out").hidden = token.get() == null;
  element("offline").hidden = !isStale;
  document.body.classList.toggle("stale", isStale);
  if (isStale) patch(element("offline"), `Not up to date: ${failure.message}. Trying again.`);
  // A busy service is asked less often.
  const wait_ms = Math.max(REFRESH_MS, Math.min(10 * REFRESH_MS, 2 * (performance.now() - began)));
  if (!needsToken) timer = setTimeout(() => document.hidden || refresh(), wait_ms);
  if (failure && !(failure instanceof Problem)) throw failure;
}

function reload() {
  route = readRoute();
  return refresh();
}

// Resolves to whether the user chose the first of two buttons.
function ask(title, text, yes, no) {
  const dialog = element("dialog");
  const button = (label, isYes) =>
    h("button", { "data-action": "answer", value: isYes && "yes", autofocus: !isYes }, label);
  dialog.replaceChildren(
    h("h2", { id: "dialog-title" }, title),
    h("p", text),
    h("div.controls", button(no), yes && button(yes, true)),
  );
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }),
  );
}

const ACTIONS = {
  async steer({ dataset: { address, question }, textContent: label }) {
    if (question && !(await ask(`${label}?`, question, label, "Go back"))) return;
    await post(address);
    await reload();
  },
  async download(anchor) {
    anchor.classList.add("waiting");
    await download(anchor.getAttribute("href"), anchor.download).finally(() => anchor.classList.remove("waiting"));
  },
  answer: (button) => element("dialog").close(button.value),
  filter: (form) => location.assign(link(route.path, Object.fromEntries(new FormData(form)))),
  openPlan(form) {
    location.assign(link(planPath(form.elements.plan.value.trim())));
    form.reset();
  },
  turnPlans(button) {
    plansCursor = button.dataset.cursor;
    return refresh();
  },
  signIn(form) {
    token.set(form.elements.token.value.trim());
    return reload();
  },
  signOut() {
    token.forget();
    return reload();
  },
};

async function act(event, selector) {
  const target = event.target.closest(selector);
  // With no token a link does better: the browser streams it to disk.
  if (!target || (target.dataset.action === "download" && token.get() == null)) return;
  event.preventDefault();
  try {
    await ACTIONS[target.dataset.action](target);
  } catch (error) {
    await ask("That did not work", error.message, null, "Close");
  }
}

addEventListener("click", (event) => {
  act(event, ":is(a, button)[data-action]");
  if (!event.target.closest("summary")) document.querySelector(".menu[open]")?.removeAttribute("open");
});
addEventListener("submit", (event) => act(event, "form[data-action]"));
addEventListener("change", (event) => event.target.matches("select") && event.target.form.requestSubmit());
addEventListener("hashchange", async () => {
  const before = route.path;
  await reload();
  if (route.path !== before) scrollTo(0, 0);
});
document.addEventListener(
  "visibilitychange",
  () => document.hidden || element("view").querySelector("[name=token]") || refresh(),
);
reload();
