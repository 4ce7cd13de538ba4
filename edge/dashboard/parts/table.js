// A table whose first two columns are a name and its cost. On a narrow screen the rest fold in beneath those.

import { html } from "../dom.js";

// A column is { title, cell(row), kind }. Its kind is "words", "action" or, by default, "figures".
export function table(columns, rows, rowAttributes = () => ({})) {
  const kind = (column) => column.kind ?? "figures";
  const heading = (column) => html("th", { class: kind(column), scope: "col" }, column.title);
  const cell = (column, row) => html("td", { class: kind(column), "data-title": column.title }, column.cell(row));
  const line = (row) => html("tr", rowAttributes(row), columns.map((column) => cell(column, row)));
  const head = html("thead", {}, html("tr", {}, columns.map(heading)));
  return html("div", { class: "table" }, html("table", {}, head, html("tbody", {}, rows.map(line))));
}
