// Saves a view as CSV, under the name that the gateway gives it.

import { csv } from "../api.js";
import { html } from "../dom.js";
import { button } from "./basics.js";
import { tell } from "./dialog.js";

function save(file) {
  const href = URL.createObjectURL(file);
  html("a", { href, download: file.name }).click();
  URL.revokeObjectURL(href);
}

export function downloadButton(route, place, query) {
  const failed = (fault) => tell("The download failed", html("p", {}, fault.message));
  return button("Download CSV", () => csv(route, place, query).then(save, failed), { id: "download" });
}
