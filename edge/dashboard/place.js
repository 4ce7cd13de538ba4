// Where the visitor is. All of it is in the URL's fragment, so that every view has a link and Back works.

import { isFilter } from "./fields.js";

export const DEFAULT_PERIOD = "7d";

export function currentPlace() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return {
    view: given.view ?? (given.conversation ? "conversation" : given.group ? "breakdown" : "overview"),
    period: given.period || DEFAULT_PERIOD,
    filters: Object.fromEntries(Object.entries(given).filter(([name, value]) => isFilter(name) && value)),
    group: given.group,
    conversation: given.conversation, // As TENANT:NAME.
    call: given.call,
    start: given.start,
  };
}

export function href({ filters, ...rest }) {
  const given = Object.entries({ ...rest, ...filters }).filter(([, value]) => value);
  return `#${new URLSearchParams(given)}`.replaceAll("%3A", ":");
}

export function go(place) {
  location.hash = href(place);
}

// Another view of the same calls.
export const inView = ({ period, filters }, view, more) => ({ view, period, filters, ...more });

export const filtered = (place, filters) => ({ ...place, filters: { ...place.filters, ...filters } });

// A conversation is shown whole, so it takes no filter.
export const inConversation = ({ period, filters }, tenant, name, call) => ({
  view: "conversation",
  period,
  filters: { tenant: filters.tenant },
  conversation: `${tenant}:${name}`,
  call,
});
