// The period's four headline figures, each beside that of the period before.

import { html } from "../dom.js";
import { compact, count, counted, day, money, percent, spent } from "../format.js";
import { badge, unseen } from "./basics.js";

const arrow = (difference) => [
  html("span", { "aria-hidden": "true" }, difference > 0 ? "↑ " : "↓ "),
  unseen(difference > 0 ? "up " : "down "),
];

const growth = (ratio) => (ratio < 10 ? percent(Math.abs(ratio - 1)) : `${compact(ratio)}×`);

// `better` is 1 if a rise is good news, -1 if it is bad news, and 0 if it is neither.
export function change(row, figure, better = 0) {
  const before = row.previous?.[figure] ?? null;
  if (before === null || row[figure] === null || !row.previous.requests) return null;
  const difference = row[figure] - before;
  const isRate = figure === "hit_rate";
  if (!difference) return badge("no change");
  if (!isRate && (before <= 0 || row[figure] < 0)) return null; // A percentage of that would mean nothing.
  const size = isRate ? `${Math.abs(difference * 100).toFixed(1)} pt` : growth(row[figure] / before);
  return badge([arrow(difference), size], better ? (difference * better > 0 ? "good" : "bad") : "");
}

function comparison({ total, compare }, figure, better) {
  if (compare.kept !== "all") return "The period before is not kept";
  if (!total.previous.requests) return "No calls in the period before";
  const before = figure === "hit_rate" ? percent(total.previous[figure]) : money(total.previous, figure);
  const length = (Date.parse(compare.to) - Date.parse(compare.from)) / 86_400_000 + 1;
  const when = length === 1 ? `on ${day(compare.from)}` : `in the ${count(length)} days before`;
  return [change(total, figure, better), html("span", {}, `from ${before} ${when}`)];
}

function against(total) {
  if (!total.baseline_usd) return "against the same calls sent directly";
  const share = percent(Math.abs(total.savings_usd / total.baseline_usd));
  return `${share} ${total.savings_usd < 0 ? "more" : "less"} than ${money(total, "baseline_usd")} sent directly`;
}

function requests(total) {
  const kinds = { failed: total.failed, cancelled: total.cancelled, estimated: total.estimated_requests };
  const some = Object.entries(kinds).filter(([, number]) => number);
  return [counted(total.requests, "request"), ...some.map(([kind, number]) => `${count(number)} ${kind}`)].join(", ");
}

export function tiles(summary) {
  const { total } = summary;
  const tile = (title, figure, better, value, note) =>
    html(
      "div",
      { id: figure, class: "card" },
      html("dt", {}, title),
      html("dd", { class: figure === "savings_usd" && total[figure] > 0 ? "figure good" : "figure" }, value),
      html("dd", { class: "note" }, note),
      html("dd", { class: "change" }, comparison(summary, figure, better)),
    );
  const lost = `${compact(total.miss_tokens)} tokens, on ${counted(total.collapses, "call")}`;
  return html(
    "dl",
    { id: "tiles" },
    tile("Spent", "cost_usd", 0, spent(total), requests(total)),
    tile("Saved by Kedge", "savings_usd", 1, money(total, "savings_usd"), against(total)),
    tile("Cache hit rate", "hit_rate", 1, percent(total.hit_rate), `${compact(total.cache_read_tokens)} tokens read`),
    tile("Lost to cache misses", "miss_cost_usd", -1, money(total, "miss_cost_usd"), total.collapses && lost),
  );
}
