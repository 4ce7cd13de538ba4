// Every figure, by any one field.

import { usage } from "../api.js";
import { html } from "../dom.js";
import { TITLES, titleOf } from "../fields.js";
import { count, money, percent, spent } from "../format.js";
import { card, link, quiet, select } from "../parts/basics.js";
import { downloadButton } from "../parts/download.js";
import { needsDatabase } from "../parts/notices.js";
import { rowName } from "../parts/rows.js";
import { table } from "../parts/table.js";
import { change } from "../parts/tiles.js";
import { ROUND_TOKENS } from "../parts/tokens.js";
import { go } from "../place.js";
import { ALL_CONTROLS, loadScope, noCalls } from "./scope.js";

export const title = "Breakdown";
export const controls = ALL_CONTROLS;

const MOST_ROWS = 100;
const MOST_CSV_ROWS = 10_000;

export async function load(place) {
  const fields = (await usage("fields", place)).rows.map((row) => row.field).filter((field) => field !== "hour");
  const group = place.group ?? (fields.includes("tag:user") ? "tag:user" : "model");
  return { fields, ...(await loadScope(place, group, { compare: "previous", limit: MOST_ROWS })) };
}

function groupChoices(fields, chosen, place) {
  const choice = (group) => link({ ...place, group }, titleOf(group), { "aria-current": group === chosen && "true" });
  const tags = fields.filter((field) => !TITLES.has(field)).map((field) => [field, titleOf(field)]);
  const onchange = ({ target }) => go({ ...place, group: target.value });
  return html(
    "nav",
    { class: "choices", "aria-label": "Group by" },
    [...TITLES.keys()].filter((field) => fields.includes(field)).map(choice),
    tags.length && select({ id: "tag", "aria-label": "Other tags", onchange }, [["", "Other tags"], ...tags], chosen),
  );
}

function columns(summary, place) {
  const isComparable = summary.compare.kept === "all" && summary.rows.some((row) => change(row, "cost_usd"));
  return [
    { title: titleOf(summary.group_by), kind: "words", cell: (row) => rowName(row, summary, place) },
    { title: "Spent", cell: spent },
    ...(isComparable ? [{ title: "Change", cell: (row) => change(row, "cost_usd") }] : []),
    { title: "Saved", cell: (row) => money(row, "savings_usd") },
    { title: "Lost to misses", cell: (row) => money(row, "miss_cost_usd") },
    { title: "Hit rate", cell: (row) => percent(row.hit_rate) },
    { title: "Requests", cell: (row) => count(row.requests) },
    ...ROUND_TOKENS,
  ];
}

function hint({ database, rows }, fields) {
  if (database !== "up") return needsDatabase("Filters, people, repositories, sessions and keys", database);
  return [
    "Choose a row to see only its calls. ",
    rows.some((row) => row.key === "(other)") && `The ${MOST_ROWS} costliest are listed; the CSV has more. `,
    !fields.includes("tag:user") && "To see people and repositories, tag keys or calls with user and repo.",
  ];
}

export function render({ about, fields }, context) {
  const { place } = context;
  const group = about.group_by;
  if (!about.total.requests) return noCalls(about, context);
  const aside = downloadButton("summary", place, { group_by: group, limit: MOST_CSV_ROWS });
  return [
    groupChoices(fields, group, place),
    card(
      { id: "breakdown", title: `By ${titleOf(group).toLowerCase()}`, aside },
      table(columns(about, place), about.rows.filter((row) => row.requests)),
      quiet(hint(about, fields)),
    ),
  ];
}
