// For admins: the client keys, what each spent, and making and revoking them.

import { ask, summary } from "../api.js";
import { html } from "../dom.js";
import { dollars, fullDay, spent } from "../format.js";
import { badge, button, card, copyable, link, message, name, nothing, quiet } from "../parts/basics.js";
import { askToMakeKey, askToRevoke } from "../parts/key-forms.js";
import { needsDatabase } from "../parts/notices.js";
import { table } from "../parts/table.js";

export const title = "Keys";
export const controls = ["tenant", "period"];
export const hasTab = (visitor) => Boolean(visitor?.admin);

const MOST_ROWS = 1000;

export async function load({ period, filters: { tenant } }) {
  const place = { period, filters: tenant ? { tenant } : {} };
  const [{ data }, about] = await Promise.all([
    ask(`keys?${new URLSearchParams({ revoked: true, ...place.filters })}`),
    summary(place, "tenant"),
  ]);
  const spend = about.database === "up" && (await summary(place, "key", { limit: MOST_ROWS }));
  return { keys: data.toSorted((a, b) => (b.status === "active") - (a.status === "active")), about, spend };
}

function nameOf(key, place, canFilter) {
  const words = name(key.name || key.id);
  const terms = Object.entries(key.tags).map(([tag, value]) => `${tag}=${value}`);
  const models = key.models.join() === "*" ? [] : [`only ${key.models.join(", ")}`];
  return [
    canFilter ? link({ view: "overview", period: place.period, filters: { key: key.id } }, words) : words,
    key.admin && badge("admin"),
    key.status !== "active" && badge(key.status, "warn"),
    html("small", {}, name([key.name && key.id, ...terms, ...models].filter(Boolean).join(" · "))),
  ];
}

function spendColumn({ rows }) {
  const byKey = new Map(rows.map((row) => [row.key, row]));
  const unlisted = { cost_usd: byKey.has("(other)") ? null : 0 };
  return { title: "Spent", cell: (key) => spent(byKey.get(key.id) ?? unlisted) };
}

function action(key, context) {
  if (key.source === "config") return html("span", { class: "quiet" }, "In the config");
  const attributes = { id: `revoke-${key.id}`, class: "plain bad", "aria-label": `Revoke ${key.name}` };
  return key.status === "active" && button("Revoke", () => askToRevoke(key, context), attributes);
}

function noKeysYet() {
  return message(
    "This gateway has no client keys",
    quiet("It admits any caller on this machine. To share it, put an admin's key in its config and reload."),
    copyable("kedge key new team --name admin --admin >> kedge.toml"),
  );
}

export function render({ keys, about, spend }, context) {
  if (!context.visitor.key) return noKeysYet();
  const budget = (key) => (key.budget_usd === null ? "none" : `${dollars(key.budget_usd)} a ${key.budget_period}`);
  const columns = [
    { title: "Key", kind: "words", cell: (key) => nameOf(key, context.place, spend) },
    ...(spend ? [spendColumn(spend)] : []),
    { title: "Budget", cell: budget },
    { title: "Tenant", kind: "words", cell: (key) => name(key.tenant) },
    { title: "Expires", kind: "words", cell: (key) => (key.expires_at ? fullDay(key.expires_at) : "never") },
    { title: "Manage", kind: "action", cell: (key) => action(key, context) },
  ];
  const aside = button("New key", () => askToMakeKey(context), { id: "new-key", class: "primary" });
  return card(
    { id: "keys", title: "Client keys", aside },
    keys.length ? table(columns, keys) : nothing("This tenant has no keys."),
    !spend && quiet(needsDatabase("Figures by key", about.database)),
  );
}
