// One conversation, call by call. The URL may mark one call, which is then explained.

import { usage } from "../api.js";
import { html } from "../dom.js";
import { TAG, causeOf, titleOf as titleOfField } from "../fields.js";
import { callCost, compact, count, counted, fullDay, moment, money, spent } from "../format.js";
import { badge, card, facts, link, message, name, nothing, quiet } from "../parts/basics.js";
import { bars, legend } from "../parts/charts.js";
import { downloadButton } from "../parts/download.js";
import { remedy } from "../parts/findings.js";
import { table } from "../parts/table.js";
import { EXACT_TOKENS, PROMPT_SERIES, promptParts } from "../parts/tokens.js";
import { filtered, go, inView } from "../place.js";

export const title = "Conversation";
export const controls = ["period"];
export const hasTab = () => false;

const AT_ONCE = 100;

function selection({ period, conversation = "" }) {
  const [tenant, ...rest] = conversation.split(":");
  return { period, filters: { tenant, conversation: rest.join(":") } };
}

export const load = async (place) => ({ about: await usage("calls", selection(place)) });

const titleOf = (call) => (call.is_ping ? "Ping" : `Call ${call.number}`);
const targetOf = (call) => `${call.provider} / ${call.target_model}`;
const failureOf = (call) => (call.outcome === "failed" && call.status ? `failed (${call.status})` : call.outcome);

function overall({ rows, filters, database }, place) {
  const total = {
    cost_usd: rows.some((call) => call.cost_usd !== null) ? rows.reduce((sum, call) => sum + call.cost_usd, 0) : null,
    unpriced_requests: rows.some((call) => call.cost_usd === null),
    estimated: rows.some((call) => call.estimated),
  };
  const { session, tags } = rows.at(-1);
  const tagged = Object.entries(tags).map(([tag, value]) => [TAG + tag, value]);
  const labels = [["tenant", filters.tenant], ["session", session], ...tagged].filter(([, value]) => value);
  const named = labels.map(([field, value]) => {
    const its = filtered(inView(place, "overview"), { [field]: value });
    return [`${titleOfField(field)} `, database === "up" ? link(its, name(value)) : name(value)];
  });
  return facts(`${spent(total)} for ${counted(rows.length, "request")}`, ...named);
}

function explanation(call, timezone) {
  const lost = `It lost ${count(call.miss_tokens)} cached tokens, which cost ${money(call, "miss_cost_usd")}.`;
  const usual = call.is_ping ? "Kedge sent this to keep the cache warm." : "No cache miss was seen on this request.";
  return card(
    { id: "call", title: [titleOf(call), call.cause && `: ${causeOf(call.cause).toLowerCase()}`] },
    html("p", {}, call.why ?? usual, " ", call.miss_tokens && lost),
    call.miss_tokens && remedy(call.change),
    facts(moment(call.at, timezone), name(targetOf(call)), failureOf(call), callCost(call), name(call.request_id)),
  );
}

// An attempt that counted no tokens would look like a miss, so only the table has it.
function chart(calls, place, timezone) {
  const billed = calls.filter((call) => promptParts(call).some(([, tokens]) => tokens));
  if (!billed.length) return nothing("No provider reported tokens for these calls.");
  const slots = billed.map((call) => ({
    label: call.is_ping ? "ping" : String(call.number),
    parts: promptParts(call),
    isMiss: call.miss_tokens > 0,
    isMarked: call.id === place.call,
    tip: `${titleOf(call)}, ${moment(call.at, timezone)}, ${callCost(call)}\n${call.why ?? ""}`.trim(),
    onclick: () => go({ ...place, call: call.id }),
  }));
  return bars({ title: "Prompt tokens, call by call", slots, format: compact });
}

function callTable(calls, place, timezone) {
  const first = (call) => [
    link({ ...place, call: call.id }, titleOf(call), { id: `call-${call.id}` }),
    call.outcome !== "ok" && badge(failureOf(call), "warn"),
    call.miss_tokens && badge(causeOf(call.cause), "bad"),
  ];
  const columns = [
    { title: "Call", kind: "words", cell: first },
    { title: "Cost", cell: callCost },
    ...EXACT_TOKENS,
    { title: "When", cell: (call) => moment(call.at, timezone) },
    { title: "Target", kind: "words", cell: (call) => name(targetOf(call)) },
  ];
  return table(columns, calls, (call) => ({ "aria-current": call.id === place.call && "true" }));
}

// The first request to list: the one that the URL gives, or else so that the marked one or the latest is in view.
function startOf(rows, place) {
  const marked = rows.findIndex((call) => call.id === place.call);
  const wanted = Number.parseInt(place.start) - 1;
  const usual = Math.min(marked < 0 ? Infinity : marked - AT_ONCE / 2, rows.length - AT_ONCE);
  return Math.max(0, wanted < rows.length ? wanted : usual);
}

function pager({ rows, cut }, start, place) {
  const end = Math.min(rows.length, start + AT_ONCE);
  const turn = (words, to) => link({ ...place, start: to + 1 }, words, { id: words, class: "button" });
  return html(
    "div",
    { class: "pager" },
    cut && quiet(`${counted(cut, "earlier request")} of this period ${cut === 1 ? "is" : "are"} not kept one by one.`),
    rows.length > AT_ONCE && quiet(`Showing ${end - start} of ${count(rows.length)} requests.`),
    start > 0 && turn("Earlier", Math.max(0, start - AT_ONCE)),
    end < rows.length && turn("Later", end),
  );
}

function noCalls({ state, kept, retained_from }, place) {
  if (state === "none") {
    const longer = link({ ...place, period: "90d" }, "Show the last 90 days", { class: "button" });
    return message("No calls in this period", place.period !== "90d" && longer);
  }
  const reason =
    kept === "all"
      ? "On a crowded day, only the costliest and the latest conversations keep their calls."
      : `Single calls go back to ${fullDay(retained_from)}.`;
  return message("This conversation's calls are not kept", quiet(reason));
}

export function render({ about }, { place }) {
  const { rows, timezone } = about;
  if (!rows.length) return noCalls(about, place);
  const start = startOf(rows, place);
  const calls = rows.slice(start, start + AT_ONCE);
  const here = { ...place, start: rows.length > AT_ONCE && start + 1 };
  const marked = rows.find((call) => call.id === place.call);
  const series = legend({ ...PROMPT_SERIES, "lost round": "Miss" });
  return [
    marked && explanation(marked, timezone),
    card(
      { id: "tokens", title: ["Prompt tokens in conversation ", name(about.filters.conversation)], aside: series },
      overall(about, place),
      chart(calls, here, timezone),
      pager(about, start, place),
    ),
    card(
      { id: "calls", title: "Call by call", aside: downloadButton("calls", selection(place)) },
      callTable(calls, here, timezone),
    ),
  ];
}
