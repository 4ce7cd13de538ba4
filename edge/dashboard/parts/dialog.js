// One dialog at a time. It stands outside the page that is refreshed, and what it held is gone once it closes.

import { html } from "../dom.js";
import { button } from "./basics.js";

export function closeDialog() {
  const dialog = document.querySelector("dialog");
  dialog?.close();
  dialog?.remove();
}

export function openDialog(title, ...content) {
  closeDialog();
  const attributes = { "aria-labelledby": "dialog-title", onclose: () => dialog.remove() };
  const dialog = html("dialog", attributes, html("h2", { id: "dialog-title" }, title), content);
  document.body.append(dialog);
  dialog.showModal();
}

export function tell(title, ...content) {
  openDialog(title, content, html("div", { class: "actions" }, button("Done", closeDialog, { class: "primary" })));
}

// `act` gets the fields' values by name. What it throws is shown, and the form stays open.
export function askInDialog({ title, verb, tone = "primary", act }, ...fields) {
  const fault = html("p", { class: "bad", role: "alert" });
  const submit = html("button", { class: tone }, verb);
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act(Object.fromEntries(new FormData(event.target)));
    } catch (refusal) {
      fault.textContent = refusal.message;
      submit.disabled = false;
      submit.focus();
    }
  }
  const actions = html("div", { class: "actions" }, button("Cancel", closeDialog), submit);
  openDialog(title, html("form", { onsubmit }, fields, fault, actions));
}
