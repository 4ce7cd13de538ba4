// The controls that choose which calls a view is about.

import { html } from "../dom.js";
import { nameOfValue, titleOf } from "../fields.js";
import { days } from "../format.js";
import { filtered, go } from "../place.js";
import { button, labelled, link, name, select, unseen } from "./basics.js";
import { askInDialog, closeDialog } from "./dialog.js";

const PERIODS = new Map([
  ["today", "Today"],
  ["yesterday", "Yesterday"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["90d", "Last 90 days"],
  ["this-week", "This week"],
  ["last-week", "Last week"],
  ["this-month", "This month"],
  ["last-month", "Last month"],
]);

const choosePeriod = (place, period) => go({ ...place, period, start: null });

function askForDates(place, about) {
  function act({ from, to }) {
    if (to < from) throw new Error("The range ends before it begins.");
    closeDialog();
    choosePeriod(place, `${from}..${to}`);
  }
  const date = (field) =>
    html("input", { type: "date", name: field, required: true, max: "9999-12-31", value: about?.[field] });
  const fields = html("div", { class: "pair" }, labelled("From", date("from")), labelled("To", date("to")));
  askInDialog({ title: "Choose dates", verb: "Show", act }, fields);
}

export function periodControls(place, about) {
  const options = [...PERIODS, ...(PERIODS.has(place.period) ? [] : [[place.period, "Chosen dates"]])];
  const onchange = ({ target }) => choosePeriod(place, target.value);
  const dates = about ? [unseen("Choose dates: "), days(about.from, about.to)] : "Choose dates";
  return [
    select({ id: "period", "aria-label": "Period", onchange }, options, place.period),
    button(dates, () => askForDates(place, about), { id: "dates", title: "Choose dates" }),
  ];
}

export function tenantControl(place, visitor) {
  const chosen = place.filters.tenant ?? "";
  if (!visitor?.admin || (visitor.tenants.length < 2 && !chosen)) return null;
  const options = [...new Set(["", ...visitor.tenants, chosen])].map((tenant) => [tenant, tenant || "All tenants"]);
  const onchange = ({ target }) => go(filtered(place, { tenant: target.value }));
  return select({ id: "tenant", "aria-label": "Tenant", onchange }, options, chosen);
}

export function filterChips(place, keyName) {
  const filters = Object.entries(place.filters).filter(([field]) => field !== "tenant");
  return filters.map(([field, value]) => {
    const shown = (field === "key" && keyName) || nameOfValue(field, value);
    const words = [unseen("Remove the filter "), html("span", { class: "quiet" }, titleOf(field)), " ", name(shown)];
    return link(filtered(place, { [field]: null }), words, { class: "chip" });
  });
}
