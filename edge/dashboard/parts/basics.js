// The small pieces from which views are made.

import { html } from "../dom.js";
import { href } from "../place.js";

export const link = (place, words, attributes) => html("a", { href: href(place), ...attributes }, words);

export const button = (words, onclick, attributes) => html("button", { type: "button", onclick, ...attributes }, words);

// Text that a user chose. It may be long, or written from right to left.
export const name = (text) => html("bdi", { class: "name" }, text);

export const quiet = (...words) => html("p", { class: "quiet" }, words);

export const unseen = (words) => html("span", { class: "unseen" }, words);

export const badge = (words, tone = "") => html("span", { class: `badge ${tone}` }, words);

export const nothing = (...words) => html("p", { class: "nothing" }, words);

export const facts = (...each) => html("p", { class: "facts" }, each.map((fact) => fact && html("span", {}, fact)));

// The API's sentences put config lines between backticks.
export const prose = (text) => text.split("`").map((piece, index) => (index % 2 ? html("code", {}, piece) : piece));

export const labelled = (words, control, hint) =>
  html("label", { class: "field" }, html("span", {}, words), control, hint && html("small", {}, hint));

export function select(attributes, options, chosen) {
  const all = options.map(([value, words]) => html("option", { value, selected: value === chosen }, words));
  return html("select", attributes, all);
}

export function card({ id, title, aside, size = "" }, ...content) {
  const heading = html("div", { class: "heading" }, html("h2", { tabindex: -1 }, title), aside);
  return html("section", { id, class: `card ${size}` }, heading, content);
}

// Stands in for a view that has nothing to show.
export const message = (title, ...content) =>
  html("section", { id: "message", class: "card message" }, html("h2", { tabindex: -1 }, title), content);

export function copyable(text) {
  async function copy({ target }) {
    getSelection().selectAllChildren(target.previousSibling);
    const writing = navigator.clipboard?.writeText(text) ?? Promise.reject(); // Plain HTTP has no clipboard.
    target.textContent = await writing.then(() => "Copied", () => "Selected");
  }
  return html("div", { class: "copyable" }, html("pre", {}, text), button("Copy", copy));
}
