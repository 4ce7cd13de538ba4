// What a reader must know before trusting the figures.

import { html } from "../dom.js";
import { counted, days, fullDay } from "../format.js";
import { prose } from "./basics.js";

const LATE_SECONDS = 10;
const DATABASE_DOWN = "The usage database does not answer, so some views are missing. Calls are still counted.";

export const needsDatabase = (what, database) =>
  database === "down"
    ? `${what} will be back when the usage database answers.`
    : prose(`${what} need a database. Set \`usage.database_url\` in Kedge's config: a SQLite file is enough.`);

export function staleWarning({ fault, since }) {
  const words = `${fault.message} These figures are from ${since.toLocaleTimeString()}, and may be out of date.`;
  return html("p", { class: "notice" }, words);
}

export function notices({ kept, retained_from, to, database, behind_seconds, unlabelled_requests, total, state }) {
  const unpriced = total?.unpriced_requests;
  const gone = `${state ? "No single call" : "Nothing"} is kept from before ${fullDay(retained_from)}`;
  const sentences = [
    kept === "part" && `${gone}, so this covers only ${days(retained_from, to)}.`,
    database === "down" && DATABASE_DOWN,
    behind_seconds > LATE_SECONDS && `Usage is ${Math.round(behind_seconds)} s behind. Is an aggregator running?`,
    unpriced && `Dollar figures leave out ${counted(unpriced, "request")} of unknown price.`,
    unlabelled_requests &&
      `Filters, keys, sessions and tags miss ${counted(unlabelled_requests, "request")} from before the database.`,
  ];
  return sentences.map((sentence) => sentence && html("p", { class: "notice" }, sentence));
}

export function footnote({ timezone }) {
  return html(
    "footer",
    {},
    html(
      "p",
      {},
      "Savings are estimated against the same calls sent directly to the same provider and model, uncompressed, ",
      "with only the client's own cache markers and the provider's automatic cache. ",
      "Kedge's pings and retries count against them.",
    ),
    html("p", {}, `≈ marks a figure that holds an estimated price or token count. Days and times are in ${timezone}.`),
  );
}
