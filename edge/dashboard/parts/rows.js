// A summary's rows, each of which leads to its own calls.

import { html } from "../dom.js";
import { isRemainder, nameOfValue } from "../fields.js";
import { counted, moment, money, percent, spent } from "../format.js";
import { filtered, inConversation, inView } from "../place.js";
import { facts, link, name } from "./basics.js";
import { meter } from "./charts.js";
import { promptParts } from "./tokens.js";

function destination(row, { group_by, database }, place) {
  if (isRemainder(row.key)) return null;
  if (group_by === "conversation") return inConversation(place, row.tenant, row.key);
  const next = inView(place, place.view === "breakdown" ? "overview" : place.view);
  if (group_by === "day") return { ...next, period: row.key };
  return database === "up" || group_by === "tenant" ? filtered(next, { [group_by]: row.key }) : null;
}

export function rowName(row, summary, place) {
  const words = name(row.key_name ?? nameOfValue(summary.group_by, row.key));
  const next = destination(row, summary, place);
  return next ? link(next, words) : words;
}

export const entry = (title, amount, ...rest) =>
  html("li", {}, html("div", { class: "line" }, title, html("span", { class: "amount" }, amount)), rest);

// The dearest rows, with bars to compare them by.
export function ranking(summary, place, figure = "cost_usd") {
  const rows = summary.rows.toSorted((a, b) => isRemainder(a.key) - isRemainder(b.key) || b[figure] - a[figure]);
  const most = Math.max(...rows.filter((row) => !isRemainder(row.key)).map((row) => row[figure]));
  const isSpend = figure === "cost_usd";
  const entries = rows.map((row) =>
    entry(
      rowName(row, summary, place),
      isSpend ? spent(row) : money(row, figure),
      !isRemainder(row.key) && meter([[isSpend ? "spent" : "lost", row[figure]]], most),
    ),
  );
  return html("ul", { class: "ranking" }, entries);
}

// A conversation's name is a digest, so its time and size say more.
export function conversationList(summary, place) {
  const entries = summary.rows.filter((row) => !isRemainder(row.key)).map((row) =>
    entry(
      rowName(row, summary, place),
      spent(row),
      facts(
        moment(row.last_at, summary.timezone),
        name(row.tenant),
        counted(row.requests, "request"),
        `${percent(row.hit_rate)} hit rate`,
      ),
    ),
  );
  return html("ul", { class: "entries" }, entries);
}

export function shapeList(summary, place) {
  const entries = summary.rows.filter((row) => row.requests).map((row) =>
    entry(
      rowName(row, summary, place),
      spent(row),
      meter(promptParts(row)),
      facts(
        `${percent(row.hit_rate)} hit rate`,
        counted(row.requests, "request"),
        `${money(row, "savings_usd")} saved`,
        row.collapses && `${money(row, "miss_cost_usd")} lost on ${counted(row.collapses, "call")}`,
      ),
    ),
  );
  return html("ul", { class: "entries" }, entries);
}
