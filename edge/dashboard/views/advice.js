// What to change, ranked by what it would have saved.

import { usage } from "../api.js";
import { count } from "../format.js";
import { card, message, quiet } from "../parts/basics.js";
import { downloadButton } from "../parts/download.js";
import { fullAdvice } from "../parts/findings.js";
import { needsDatabase } from "../parts/notices.js";
import { ALL_CONTROLS, loadScope, noCalls } from "./scope.js";

export const title = "Advice";
export const controls = ALL_CONTROLS;
export const NO_ADVICE = "Kedge found no habit or setting that lost money in this period.";

export async function load(place) {
  const scope = await loadScope(place, "shape");
  const advice = scope.about.database === "up" && (await usage("advice", place));
  return { ...scope, advice };
}

export function render({ about, advice }, context) {
  const { place } = context;
  if (!advice) return message("No advice yet", quiet(needsDatabase("Advice and filters", about.database)));
  if (!about.total.requests) return noCalls(about, context);
  if (!advice.rows.length) return message("Nothing to change", quiet(NO_ADVICE));
  const aside = downloadButton("advice", place, { limit: 1000 });
  return card(
    { id: "advice", title: "What to change", aside },
    quiet("Ranked by what each change would have saved on this period's calls."),
    fullAdvice(advice.rows, place),
    advice.cut && quiet(`The CSV has ${count(advice.cut)} more, each worth less than these.`),
  );
}
