// The calls that paid again for what had been cached, and why.

import { usage } from "../api.js";
import { count } from "../format.js";
import { card, message, quiet } from "../parts/basics.js";
import { downloadButton } from "../parts/download.js";
import { missList } from "../parts/findings.js";
import { ranking } from "../parts/rows.js";
import { ALL_CONTROLS, loadScope, noCalls } from "./scope.js";

export const title = "Misses";
export const controls = ALL_CONTROLS;

const LISTED = 20;

export async function load(place) {
  const [scope, misses] = await Promise.all([loadScope(place, "cause"), usage("misses", place, { limit: LISTED })]);
  return { ...scope, misses };
}

export function render({ about, misses }, context) {
  const { place } = context;
  const { requests, collapses } = about.total;
  if (!requests) return noCalls(about, context);
  if (!collapses) return message("No call lost its cache in this period", quiet("There is nothing to mend here."));
  const causes = { ...about, rows: about.rows.filter((row) => row.collapses) };
  const listed = misses.rows.length;
  const heading = collapses > listed ? `The ${listed} costliest of ${count(collapses)}` : "Costliest first";
  const aside = downloadButton("misses", place, { limit: 50 });
  return [
    card({ id: "causes", title: "Lost by cause", size: "third side" }, ranking(causes, place, "miss_cost_usd")),
    card({ id: "misses", title: heading, aside, size: "two-thirds" }, missList(misses, place)),
  ];
}
