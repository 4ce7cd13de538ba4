// What surrounds every view: the tabs, the title and its controls, and the notices.

import { forgetKey, hasKey } from "../api.js";
import { html } from "../dom.js";
import { filtered, inView } from "../place.js";
import { VIEWS } from "../views/index.js";
import { button, link, name } from "./basics.js";
import { filterChips, periodControls, tenantControl } from "./controls.js";
import { footnote, notices, staleWarning } from "./notices.js";

export const logo = () => html("img", { src: "/dashboard/icon.svg", alt: "", width: 26, height: 26 });

function signOut() {
  forgetKey();
  location.replace(location.pathname);
}

function tabs(place, current, visitor) {
  const listed = [...VIEWS].filter(([, view]) => view.hasTab?.(visitor) ?? true);
  const allowed = visitor?.admin === false ? filtered(place, { tenant: null }) : place;
  const tab = ([id, view]) =>
    link(inView(allowed, id), view.title, { id: `tab-${id}`, "aria-current": view === current && "page" });
  return html("nav", { "aria-label": "Views" }, listed.map(tab));
}

function header(place, view, visitor) {
  const who = visitor?.key && name(visitor.key.name || visitor.tenant);
  return html(
    "header",
    {},
    link({ view: "overview" }, [logo(), "Kedge"], { class: "brand" }),
    tabs(place, view, visitor),
    html("div", { class: "visitor" }, who, hasKey() && button("Sign out", signOut, { id: "sign-out", class: "plain" })),
  );
}

// A view names the `controls` that apply to it. `data.about` is the usage answer whose dates and gaps stand for all.
export function frame({ place, view, visitor, content, data, stale }) {
  const controls = html(
    "div",
    { class: "controls" },
    view.controls.includes("tenant") && tenantControl(place, visitor),
    view.controls.includes("period") && periodControls(place, data?.about),
  );
  const main = html(
    "main",
    {},
    html("div", { id: "stale", role: "alert" }, stale && staleWarning(stale)),
    html("div", { class: "title" }, html("h1", { tabindex: -1 }, view.title), controls),
    html("div", { id: "filters" }, view.controls.includes("filters") && filterChips(place, data?.keyName)),
    html("div", { id: "notices", role: "status" }, data?.about && notices(data.about)),
    html("div", { id: "view" }, content),
  );
  const banner = html("aside", { id: "banner", "aria-label": "Note", hidden: !visitor?.banner }, visitor?.banner);
  return [banner, header(place, view, visitor), main, data?.about && footnote(data.about)];
}
