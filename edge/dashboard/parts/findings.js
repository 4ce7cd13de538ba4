// Misses and advice: what happened, what it cost, and what to change.

import { html } from "../dom.js";
import { causeOf } from "../fields.js";
import { count, counted, moment, money } from "../format.js";
import { inConversation, inView } from "../place.js";
import { facts, link, name, nothing, prose } from "./basics.js";
import { entry } from "./rows.js";

const ADVICE = new Map([
  ["system-changed", { title: "Keep the system prompt steady", cause: "system-changed" }],
  ["tools-changed", { title: "Keep the same tools for a whole conversation", cause: "tools-changed" }],
  ["model-switched", { title: "Stay on one model for a whole conversation", cause: "setting-changed" }],
  ["setting-changed", { title: "Keep request settings steady", cause: "setting-changed" }],
  ["history-edited", { title: "Leave earlier messages as they were", cause: "history-edited" }],
  ["keep-warm-off", { title: "Keep the cache warm through pauses" }],
]);

export const remedy = (change) =>
  html("p", { class: "remedy" }, html("strong", {}, "What to change: "), prose(change ?? "Nothing on your side."));

export function missList({ rows, timezone }, place, { isBrief } = {}) {
  if (!rows.length) return nothing("No call lost its cache in this period.");
  const entries = rows.map((call) =>
    entry(
      link(inConversation(place, call.tenant, call.conversation, call.id), causeOf(call.cause)),
      money(call, "miss_cost_usd"),
      !isBrief && html("p", {}, call.why),
      facts(
        moment(call.at, timezone),
        name(call.tags.user ?? call.tenant),
        name(call.model),
        `${count(call.miss_tokens)} tokens`,
      ),
    ),
  );
  return html("ul", { class: "entries" }, entries);
}

const titleOf = (row) => ADVICE.get(row.kind)?.title ?? row.seen;
const worth = (row) => html("span", { class: "good" }, `Save ${money(row, "savings_usd")}`);
const whom = (row) => facts([`Seen on ${counted(row.requests, "call")}, for `, name(row.whom)]);

export function briefAdvice(rows, place) {
  const entries = rows.map((row, index) =>
    entry(
      link(inView(place, "advice"), titleOf(row)),
      worth(row),
      index === 0 && html("p", {}, prose(row.change)),
      whom(row),
    ),
  );
  return html("ul", { class: "entries" }, entries);
}

export function fullAdvice(rows, place) {
  const entries = rows.map((row) => {
    const cause = ADVICE.get(row.kind)?.cause;
    const misses = { view: "misses", period: place.period, filters: { ...row.filters, cause } };
    return entry(
      html("h3", {}, titleOf(row)),
      worth(row),
      whom(row),
      html("p", {}, row.seen, " ", cause && link(misses, "See these calls")),
      remedy(row.change),
    );
  });
  return html("ul", { class: "entries roomy" }, entries);
}
