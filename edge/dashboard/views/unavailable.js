// What stands in for a view that has not come, or was refused. Each refusal has a way on.

import { html } from "../dom.js";
import { button, link, message, quiet } from "../parts/basics.js";
import { needsDatabase } from "../parts/notices.js";

export const loading = () => html("p", { id: "loading", class: "nothing", role: "status" }, "Loading…");

export function refused(fault, { place, refresh }) {
  const onward = (words, period) => link({ view: "overview", period }, words, { class: "button primary" });
  if (fault.needsDatabase) {
    const database = fault.code === "database_down" ? "down" : "none";
    const reason = needsDatabase("Filters, people, repositories, sessions and keys", database);
    return message("This view needs the database", quiet(reason), onward("Show all usage", place.period));
  }
  if (fault.status === 403) {
    return message("Your key cannot open this", quiet(fault.message), onward("Show my own usage", place.period));
  }
  if (fault.status === 400) {
    return message("This view cannot be shown", quiet(fault.message), onward("Go to the overview"));
  }
  return message(fault.message, quiet("This page keeps trying."), button("Try now", refresh, { id: "retry" }));
}
