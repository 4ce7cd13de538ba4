// The dialogs that make and revoke a key.

import { ask } from "../api.js";
import { html } from "../dom.js";
import { copyable, labelled, name, quiet, select } from "./basics.js";
import { askInDialog, closeDialog, tell } from "./dialog.js";

const input = (field, attributes) => html("input", { name: field, autocomplete: "off", ...attributes });
const pair = (...fields) => html("div", { class: "pair" }, fields);
const listed = (text) => text.split(",").map((each) => each.trim()).filter(Boolean);

function tagOf(text) {
  const [tag, ...value] = text.split("=");
  if (!value.length) throw new Error(`Tags: write "${text}" as NAME=VALUE.`);
  return [tag.trim(), value.join("=").trim()];
}

function termsOf(form) {
  const models = listed(form.models);
  return {
    tenant: form.tenant,
    name: form.name.trim(),
    admin: Boolean(form.admin),
    tags: Object.fromEntries(listed(form.tags).map(tagOf)),
    models: models.length ? models : undefined,
    budget_usd: form.budget ? Number(form.budget) : null,
    budget_period: form.period,
    expires_at: form.expires ? `${form.expires}T00:00:00Z` : null,
  };
}

function showOnce(made) {
  tell(
    "Copy this key now",
    html("p", {}, "This is the key for ", name(made.name), ". Kedge keeps only its hash, so it is shown only once."),
    copyable(made.key),
    quiet("Give it to an agent as its API key. It also signs in to this page."),
    made.admin && quiet("It is an admin key: it sees every tenant and manages keys."),
    made.warning && html("p", { class: "notice" }, made.warning),
  );
}

export function askToMakeKey({ place, visitor, refresh }) {
  async function act(form) {
    showOnce(await ask("keys", { method: "POST", body: termsOf(form) }));
    refresh();
  }
  // The admin's own tenant is no default, since all of its keys may be admins.
  const choices = visitor.tenants.length > 1 ? ["", ...visitor.tenants] : visitor.tenants;
  const tenants = choices.map((tenant) => [tenant, tenant || "Choose one"]);
  askInDialog(
    { title: "New key", verb: "Make key", act },
    pair(
      labelled("Name", input("name", { required: true, maxlength: 128 })),
      labelled("Tenant", select({ name: "tenant", required: true }, tenants, place.filters.tenant)),
    ),
    labelled("Tags", input("tags", { placeholder: "user=developer-1, repo=api" }), "Put on each of the key's calls."),
    pair(
      labelled("Budget in dollars", input("budget", { type: "number", min: 0, step: "any", placeholder: "No limit" })),
      labelled("For each", select({ name: "period" }, [["month", "month"], ["day", "day"]])),
    ),
    pair(
      labelled("Models", input("models", { placeholder: "All" }), "Such as claude-*, gpt-*"),
      labelled("Expires", input("expires", { type: "date" }), "As that day begins, in UTC"),
    ),
    html("label", { class: "check" }, input("admin", { type: "checkbox" }), "Admin: sees every tenant, manages keys"),
  );
}

export function askToRevoke(key, { visitor, refresh }) {
  async function act() {
    await ask(`keys/${key.id}`, { method: "DELETE" });
    closeDialog();
    refresh();
  }
  askInDialog(
    { title: "Revoke this key?", verb: "Revoke key", tone: "danger", act },
    html("p", {}, "New calls with ", name(key.name), " will be refused. This cannot be undone. Its usage is kept."),
    key.id === visitor.key.id && html("p", { class: "notice" }, "You are signed in with this key."),
  );
}
