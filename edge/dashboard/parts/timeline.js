// The charts over time, from a summary by day or by hour.

import { day, money, percent, roundDollars, spent } from "../format.js";
import { go } from "../place.js";
import { card, nothing } from "./basics.js";
import { bars, legend, line } from "./charts.js";

const DAY_MS = 86_400_000;

// An hour comes twice when the clocks go back.
function hours({ rows }) {
  return Array.from({ length: 24 }, (_, hour) => `${String(hour).padStart(2, "0")}:00`).flatMap((label) => {
    const found = rows.filter((row) => row.key.slice(11, 16) === label);
    return found.length ? found.map((row) => ({ label, row })) : { label };
  });
}

function days({ rows, from, to, retained_from }, place) {
  const byDay = new Map(rows.map((row) => [Date.parse(row.key), row]));
  const first = Math.max(Date.parse(from), Date.parse(retained_from));
  const last = Math.min(Date.parse(to), Math.max(Date.now(), ...rows.map((row) => Date.parse(row.key) || 0)));
  return Array.from({ length: Math.floor((last - first) / DAY_MS) + 1 }, (_, index) => {
    const at = first + index * DAY_MS;
    const row = byDay.get(at);
    return { label: day(at), row, onclick: row && (() => go({ ...place, period: row.key })) };
  });
}

const slotsOf = (series, place) => (series.group_by === "hour" ? hours(series) : days(series, place));

function spendSlot({ row, ...slot }) {
  if (!row) return { ...slot, tip: `${slot.label}: no calls`, parts: [] };
  const savings = row.savings_usd ?? 0;
  const parts = [
    ["spent", Math.max(0, (row.cost_usd ?? 0) + Math.min(savings, 0))],
    [savings < 0 ? "lost" : "saved", Math.abs(savings)],
  ];
  return { ...slot, parts, tip: `${slot.label}: spent ${spent(row)}, saved ${money(row, "savings_usd")}` };
}

export function spendChart(series, place) {
  const title = `Spend by ${series.group_by}`;
  const hasLoss = series.rows.some((row) => row.savings_usd < 0);
  const aside = legend({ spent: "Spent", saved: "Saved", lost: hasLoss && "Spent above direct" });
  const chart =
    series.total.cost_usd === null
      ? nothing("No price is known for these calls.")
      : bars({ title, slots: slotsOf(series, place).map(spendSlot), format: roundDollars });
  return card({ id: "spend", title, aside, size: "half" }, chart);
}

export function hitChart(series, place) {
  const title = `Cache hit rate by ${series.group_by}`;
  const slots = slotsOf(series, place).map(({ row, ...slot }) => ({
    ...slot,
    value: row?.hit_rate,
    tip: `${slot.label}: ${row ? percent(row.hit_rate) : "no calls"}`,
  }));
  const format = (value) => `${Math.round(value * 100)}%`;
  return card({ id: "hits", title, size: "half" }, line({ title, slots, format }));
}
