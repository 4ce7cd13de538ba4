// Asks for a client key.

import { rememberKey } from "../api.js";
import { html } from "../dom.js";
import { labelled } from "../parts/basics.js";
import { logo } from "../parts/frame.js";

// Of the gateway's reasons, only those for an ended key are written for a person.
const reasonOf = ({ message }) => (/revoked|expired/.test(message) ? message : "The gateway does not know that key.");

export function signIn(refusal, then) {
  const key = html("input", { id: "key", type: "password", autocomplete: "off", required: true });
  function onsubmit(event) {
    event.preventDefault();
    rememberKey(key.value.trim());
    key.value = "";
    then();
  }
  const form = html(
    "form",
    { id: "sign-in", class: "card message", onsubmit },
    html("h1", { class: "brand" }, logo(), "Sign in to Kedge"),
    labelled("Your Kedge key", key, "The one that your agent uses. It is kept until you close this tab."),
    html("p", { class: "bad", role: "alert" }, refusal && reasonOf(refusal)),
    html("button", { class: "primary" }, "Sign in"),
  );
  return html("main", {}, form);
}
