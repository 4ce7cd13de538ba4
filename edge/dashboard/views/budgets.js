// How much of each budget has gone. An admin sees all; a member, those that hold for its own calls.

import { ask } from "../api.js";
import { html } from "../dom.js";
import { day, dollars, percent } from "../format.js";
import { badge, card, facts, message, name, prose, quiet } from "../parts/basics.js";
import { meter } from "../parts/charts.js";
import { entry } from "../parts/rows.js";

export const title = "Budgets";
export const controls = ["tenant"];

const NEARLY_SPENT = 0.8;
const HOW = "Set `budget_usd` for a tenant in Kedge's config, or give a budget to a key when you make it.";
const RULE = "A call is refused if its worst case would not fit in what is left. Estimated prices count.";

export async function load({ filters }, visitor) {
  const { data } = await ask("budgets");
  const tenant = visitor.admin && filters.tenant;
  return { budgets: data.filter((budget) => !tenant || budget.tenant === tenant) };
}

function budgetEntry(budget) {
  const share = budget.budget_usd ? budget.spent_usd / budget.budget_usd : 1;
  const tone = share >= 1 ? "bad" : share >= NEARLY_SPENT ? "warn" : "";
  const owner = budget.key ? budget.key_name || budget.key : budget.tenant;
  const series = { bad: "lost", warn: "written" }[tone] ?? "spent";
  return entry(
    html("h3", {}, name(owner), tone && badge(`${percent(share)} spent`, tone)),
    `${dollars(budget.spent_usd)} of ${dollars(budget.budget_usd)}`,
    meter([[series, budget.spent_usd], ["fresh", budget.held_usd]], budget.budget_usd),
    facts(
      `${dollars(budget.left_usd)} left ${budget.period === "day" ? "today" : "this month"}`,
      budget.held_usd && `${dollars(budget.held_usd)} held by calls in flight`,
      `resets on ${day(budget.resets_at.slice(0, 10))}`,
      budget.key && `tenant ${budget.tenant}`,
    ),
  );
}

export function render({ budgets }) {
  if (!budgets.length) return message("No budget is set", quiet(prose(HOW)));
  const groups = [
    { id: "tenant-budgets", title: "Tenants", rows: budgets.filter((budget) => !budget.key) },
    { id: "key-budgets", title: "Keys", rows: budgets.filter((budget) => budget.key) },
  ].filter((group) => group.rows.length);
  const size = groups.length > 1 ? "half" : "";
  return [
    groups.map((group) => card({ ...group, size }, html("ul", { class: "entries" }, group.rows.map(budgetEntry)))),
    quiet(RULE, " ", prose(HOW)),
  ];
}
