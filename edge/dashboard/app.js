// Reads the usage API and keeps the page current. What is chosen lives in the URL's fragment, so a view has a link.

import { cost, counted, html, nothing } from "./elements.js";
import * as views from "./views.js";

const REFRESH_MS = { today: 5000, other: 30_000 }; // Long periods cost the edge more, and change less.
const TIMEOUT_MS = 10_000;
const LATE_SECONDS = 10;
const KEY = "kedge-key";

const part = (id) => document.getElementById(id);
const chosen = () => ({
  period: "today",
  group: "model",
  ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))),
});
const given = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));

class NeedsKey extends Error {}

async function get(route, query) {
  const key = sessionStorage.getItem(KEY);
  const options = { headers: key ? { "x-kedge-key": key } : {}, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(`/v1/usage/${route}?${given(query)}`, options).catch(() => {
    throw new Error("The gateway does not answer. These figures may be out of date.");
  });
  if (response.status === 401) throw new NeedsKey(key ? "The gateway does not know that key." : "");
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The gateway answered ${response.status}.`);
}

async function load({ period, tenant, group, conversation }) {
  const json = async (route, query) => (await get(route, { period, tenant, ...query })).json();
  const summary = (group_by, query) => json("summary", { group_by, ...query });
  const shapes = await summary("shape");
  const [series, tenants, conversations, breakdown, misses] = await Promise.all([
    summary(shapes.from === shapes.to ? "hour" : "day"),
    summary("tenant", { tenant: "" }),
    summary("conversation"),
    summary(group, { limit: 20 }),
    json("misses", { limit: 5 }),
  ]);
  const listed = conversations.rows.filter((row) => row.tenant);
  // Unless one is chosen, show the dearest conversation of the last day that had any: older calls may be gone.
  const lastCall = Math.max(...listed.map((row) => Date.parse(row.last_at)));
  const recent = listed.find((row) => lastCall - Date.parse(row.last_at) < views.DAY_MS);
  const shown = conversation ?? (recent ? `${recent.tenant}:${recent.key}` : "");
  const [, owner, name] = shown.match(/^(.*?):(.*)$/s) ?? [];
  const calls = name ? await json("calls", { tenant: owner, conversation: name }) : null;
  return { shapes, series, tenants, listed, shown, breakdown, misses, calls };
}

function choose(changes) {
  location.hash = given({ ...chosen(), ...changes });
}

function chooseConversation(tenant, name) {
  choose({ conversation: `${tenant}:${name}` });
  part("calls").scrollIntoView({ block: "center" });
}

// A part is replaced only when it has changed, so that a refresh leaves focus, selection and open menus alone.
function show(id, content) {
  const nodes = [content].flat();
  const old = part(id).childNodes;
  if (old.length === nodes.length && nodes.every((node, index) => node.isEqualNode(old[index]))) return;
  part(id).replaceChildren(...nodes);
}

function offer(id, options, value) {
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  show(id, all.map(([each, label]) => html("option", { value: each }, label)));
  part(id).value = value;
}

function notice(...sentences) {
  part("notice").textContent = sentences.filter(Boolean).join(" ");
  part("notice").hidden = !part("notice").textContent;
}

function reveal(screen) {
  document.querySelector("main").hidden = screen !== "usage";
  for (const id of ["login", "empty"]) part(id).hidden = screen !== id;
  part("controls").hidden = part("days").hidden = screen === "login";
  part("forget").hidden = !sessionStorage.getItem(KEY);
}

function renderFrame({ shapes, tenants }, choice) {
  const { from, to, timezone, total, behind_seconds } = shapes;
  part("days").textContent = `${from === to ? from : `${from} to ${to}`}, ${timezone}`;
  for (const id of ["period", "group"]) {
    for (const button of part(id).children) button.setAttribute("aria-pressed", button.value === choice[id]);
  }
  offer("tenant", [["", "All tenants"], ...tenants.rows.map(({ key }) => [key, key])], choice.tenant ?? "");
  part("tenant").hidden = tenants.rows.length < 2 && !choice.tenant;
  const unpriced = total.unpriced_requests;
  notice(
    behind_seconds > LATE_SECONDS && `Usage is ${Math.round(behind_seconds)} s behind. Is an aggregator running?`,
    unpriced && `Dollar figures leave out ${counted(unpriced, "request")} of unknown price.`,
  );
}

function renderUsage({ shapes, series, tenants, listed, shown, breakdown, misses, calls }) {
  show("tiles", views.tiles(shapes.total));
  show("spend", views.spend(series, part("spend").clientWidth));
  show("hits", views.hits(series, part("hits").clientWidth));
  show("shapes", views.shapes(shapes));
  show("misses", views.misses(misses, chooseConversation));
  show("breakdown", views.breakdown(breakdown, chooseConversation));
  const label = (row) => [tenants.rows.length > 1 && row.tenant, row.key, counted(row.requests, "request"), cost(row)];
  const options = listed.map((row) => [`${row.tenant}:${row.key}`, label(row).filter(Boolean).join(" · ")]);
  offer("conversation", options, shown);
  show("calls", calls ? views.calls(calls, part("calls").clientWidth) : nothing("Choose a conversation."));
  show("call-table", calls ? views.callTable(calls) : []);
}

let latest = null;
let turn = 0;
let timer;

async function refresh() {
  const [mine, choice] = [++turn, chosen()];
  clearTimeout(timer);
  const answer = await load(choice).catch((fault) => fault);
  if (mine !== turn) return;
  if (answer instanceof NeedsKey) return askForKey(answer.message);
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS[choice.period] ?? REFRESH_MS.other);
  if (answer instanceof Error) {
    part("controls").hidden = false;
    part("forget").hidden = !sessionStorage.getItem(KEY);
    return notice(answer.message);
  }
  latest = answer.series.rows.length ? answer : null;
  reveal(latest ? "usage" : "empty");
  renderFrame(answer, choice);
  if (latest) renderUsage(latest);
}

function askForKey(reason) {
  sessionStorage.removeItem(KEY);
  latest = null;
  reveal("login");
  notice(reason);
  part("key").focus();
}

async function download() {
  const { period, tenant, group } = chosen();
  const response = await get("summary", { period, tenant, group_by: group, limit: 1000, format: "csv" });
  const href = URL.createObjectURL(await response.blob());
  html("a", { href, download: `kedge-${group}-${period}.csv` }).click();
  URL.revokeObjectURL(href);
}

part("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, part("key").value.trim());
  part("key").value = "";
  refresh();
});
part("forget").addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.replace(location.pathname);
});
for (const id of ["period", "group"]) {
  part(id).addEventListener("click", ({ target }) => target.value && choose({ [id]: target.value }));
}
part("tenant").addEventListener("change", ({ target }) => choose({ tenant: target.value, conversation: "" }));
part("conversation").addEventListener("change", ({ target }) => choose({ conversation: target.value }));
part("download").addEventListener("click", () => download().catch((fault) => notice(fault.message)));
part("setup").textContent = `ANTHROPIC_BASE_URL=${location.origin}\nOPENAI_BASE_URL=${location.origin}/v1`;
window.addEventListener("hashchange", refresh);
window.addEventListener("resize", () => latest && renderUsage(latest));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
