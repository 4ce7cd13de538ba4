// What the usage views share: the totals of the chosen calls, and what to say when there are none.

import { summary } from "../api.js";
import { fullDay } from "../format.js";
import { copyable, link, message, prose, quiet } from "../parts/basics.js";
import { inView } from "../place.js";

export const ALL_CONTROLS = ["tenant", "period", "filters"];

// A filter holds a key's id, and its chip shows the key's name.
export async function loadScope(place, group, query) {
  const [about, keys] = await Promise.all([summary(place, group, query), place.filters.key && summary(place, "key")]);
  return { about, keyName: keys?.rows[0]?.key_name };
}

function setUp(visitor) {
  return [
    quiet("Start Claude Code, Codex or opencode through Kedge. Its calls appear here as they finish."),
    copyable(`kedge run --url ${location.origin} claude`),
    quiet("For any other program, run these in its shell first."),
    copyable(`export ANTHROPIC_BASE_URL=${location.origin}\nexport OPENAI_BASE_URL=${location.origin}/v1`),
    visitor.key && quiet(prose("Give your Kedge key to `kedge run` in `KEDGE_KEY`, or to a program as its API key.")),
  ];
}

export function noCalls(about, { place, visitor }) {
  if (about.kept === "none") {
    return message(
      `Nothing is kept from before ${fullDay(about.retained_from)}`,
      quiet(prose("Kedge keeps usage for as long as `usage.retention_days` says.")),
      link({ ...place, period: null }, "Show the last 7 days", { class: "button" }),
    );
  }
  if (Object.keys(place.filters).some((field) => field !== "tenant")) {
    const unfiltered = inView(place, place.view, { filters: { tenant: place.filters.tenant } });
    return message("No calls in this period match the filters", link(unfiltered, "Clear filters", { class: "button" }));
  }
  return message("No calls in this period", setUp(visitor));
}
