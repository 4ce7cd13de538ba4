// What each part of the page shows, given the API's answers.

import { bars, line, shares } from "./charts.js";
import { compact, cost, count, counted, dollars, html, moment, nothing, percent, table } from "./elements.js";

export const DAY_MS = 86_400_000;
const SHAPES = ["with-tools", "no-tools", "keep-warm"];

const name = (text) => html("span", { class: "name", title: text }, text);
const tone = (value) => (value > 0 ? "good" : value < 0 ? "bad" : "");
const saved = (row) => html("span", { class: tone(row.savings_usd) }, dollars(row.savings_usd));
const prompt = (row) => [
  ["read", row.cache_read_tokens],
  ["written", row.cache_write_tokens],
  ["fresh", row.input_tokens],
];
const TOKENS = {
  Read: (row) => count(row.cache_read_tokens),
  Written: (row) => count(row.cache_write_tokens),
  Fresh: (row) => count(row.input_tokens),
  Output: (row) => count(row.output_tokens),
};

function link(tenant, conversation, choose) {
  const click = () => choose(tenant, conversation);
  return html("button", { class: "link name", title: conversation, click }, conversation);
}

export function tiles(total) {
  const tile = (title, figure, note) =>
    html(
      "div",
      { class: "card" },
      html("dt", {}, title),
      html("dd", { class: "figure" }, figure),
      html("dd", { class: "quiet" }, note),
    );
  const troubles = ["failed", "cancelled"].filter((kind) => total[kind]).map((kind) => `${count(total[kind])} ${kind}`);
  const share = `${percent(total.savings_usd / total.baseline_usd)} of the ${dollars(total.baseline_usd)} baseline`;
  const lost = `${compact(total.miss_tokens)} tokens in ${counted(total.collapses, "collapse")}`;
  return [
    tile("Spend", cost(total), [counted(total.requests, "request"), ...troubles].join(", ")),
    tile("Saved", saved(total), total.baseline_usd ? share : "against direct calls"),
    tile("Cache hit rate", percent(total.hit_rate), `${compact(total.cache_read_tokens)} tokens read from cache`),
    tile("Lost to misses", dollars(total.miss_cost_usd), lost),
  ];
}

// Every hour or day of the period, with its row if it has one. An hour comes twice when the clocks go back.
function timeline({ group_by, rows, from, to, retained_from }) {
  if (group_by === "hour") {
    return Array.from({ length: 24 }, (_, hour) => `${String(hour).padStart(2, "0")}:00`).flatMap((label) => {
      const found = rows.filter((row) => row.key.slice(11, 16) === label);
      return found.length ? found.map((row) => ({ label, row })) : { label };
    });
  }
  const first = Math.max(Date.parse(from), Date.parse(retained_from));
  const last = Math.min(Date.parse(to), Math.max(Date.now(), Date.parse(rows.at(-1).key)));
  return Array.from({ length: Math.floor((last - first) / DAY_MS) + 1 }, (_, index) => {
    const day = new Date(first + index * DAY_MS);
    const label = day.toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
    return { label, row: rows.find((row) => day.toISOString().startsWith(row.key)) };
  });
}

export function spend(series, width) {
  if (series.total.cost_usd === null) return nothing("No price is known for these calls.");
  const slots = timeline(series).map(({ label, row }) => {
    if (!row) return { label, tip: `${label}: no calls`, parts: [] };
    const savings = row.savings_usd ?? 0;
    const parts = [
      ["spent", Math.max(0, (row.cost_usd ?? 0) + Math.min(savings, 0))],
      [savings < 0 ? "lost" : "saved", Math.abs(savings)],
    ];
    return { label, parts, tip: `${label}: spent ${cost(row)}, saved ${dollars(row.savings_usd)}` };
  });
  const format = (value) => `$${compact(value)}`;
  return bars({ title: "Spend and savings over time", width, height: 190, slots, format });
}

export function hits(series, width) {
  const slots = timeline(series).map(({ label, row }) => ({
    label,
    value: row?.hit_rate,
    tip: `${label}: ${row ? percent(row.hit_rate) : "no calls"}`,
  }));
  const format = (value) => `${value * 100}%`;
  return line({ title: "Cache hit rate over time", width, height: 190, slots, format });
}

const missOf = (call) => (call.cause ? [call.cause, call.detail].filter(Boolean).join(": ") : "");
const targetOf = (call) => `${call.provider} / ${call.target_model}`;
const outcomeOf = (call) => (call.outcome === "failed" && call.status ? `failed (${call.status})` : call.outcome);

// The attempts of one call share its number.
function numbered(attempts) {
  const ids = [...new Set(attempts.map((call) => call.request_id))];
  return attempts.map((call) => ({ ...call, number: String(ids.indexOf(call.request_id) + 1) }));
}

export function calls({ rows, timezone, retained_from }, width) {
  if (!rows.length) return nothing(`This conversation's calls are not kept. Single calls go back to ${retained_from}.`);
  // An attempt that counted no tokens would look like a collapse. The table lists it.
  const billed = numbered(rows).filter((call) => prompt(call).some(([, tokens]) => tokens));
  if (!billed.length) return nothing("No provider reported tokens for these calls.");
  const slots = billed.map((call) => ({
    label: call.number,
    parts: prompt(call),
    mark: call.miss_tokens ? call.cause : "",
    tip: [
      `Call ${call.number}, ${moment(call.at, timezone)}: ${call.shape}, ${outcomeOf(call)}, ${dollars(call.cost_usd)}`,
      targetOf(call),
      prompt(call).map(([kind, tokens]) => `${count(tokens)} ${kind}`).join(", "),
      missOf(call),
    ].join("\n").trim(),
  }));
  return bars({ title: "Prompt tokens, call by call", width, height: 230, slots, format: compact });
}

export function callTable({ rows, timezone }) {
  const columns = {
    Call: (call) => call.number,
    When: (call) => moment(call.at, timezone),
    "Request id": (call) => call.request_id,
    Target: (call) => name(targetOf(call)),
    Outcome: outcomeOf,
    Miss: (call) => name(missOf(call)),
    ...TOKENS,
    Cost: (call) => dollars(call.cost_usd),
  };
  return table(columns, numbered(rows), 6);
}

export function misses({ rows, timezone }, choose) {
  if (!rows.length) return nothing("No call lost its cache in this period.");
  const columns = {
    Cause: (call) => [name(call.cause), html("small", { class: "name quiet", title: call.detail }, call.detail)],
    Conversation: (call) => link(call.tenant, call.conversation, choose),
    When: (call) => html("span", { title: call.request_id }, moment(call.at, timezone)),
    Tokens: (call) => count(call.miss_tokens),
    Cost: (call) => dollars(call.miss_cost_usd),
  };
  return table(columns, rows, 3);
}

export function shapes({ rows }) {
  const measures = {
    "Prompt tokens": (row) => shares(prompt(row)),
    "Hit rate": (row) => percent(row.hit_rate),
    Requests: (row) => count(row.requests),
    Spend: cost,
    Saved: saved,
    Collapses: (row) => count(row.collapses),
    "Lost to misses": (row) => dollars(row.miss_cost_usd),
  };
  const present = SHAPES.flatMap((shape) => rows.filter((row) => row.key === shape));
  const columns = Object.fromEntries(present.map((row) => [row.key, (measure) => measures[measure](row)]));
  const title = (measure) => html("span", { class: "quiet" }, measure);
  return table({ "": title, ...columns }, Object.keys(measures));
}

export function breakdown({ rows, group_by }, choose) {
  const columns = {
    [group_by[0].toUpperCase() + group_by.slice(1)]: (row) =>
      row.tenant ? link(row.tenant, row.key, choose) : name(row.key),
    Requests: (row) => count(row.requests),
    ...TOKENS,
    "Hit rate": (row) => percent(row.hit_rate),
    Spend: cost,
    Saved: saved,
    "Lost to misses": (row) => dollars(row.miss_cost_usd),
  };
  return table(columns, rows);
}
