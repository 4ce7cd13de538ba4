// Elements and figures. A string given as a child becomes a text node, never markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat());
  return node;
}

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const nothing = (words) => html("p", { class: "nothing" }, words);

// The first `words` columns hold words, and the rest figures.
export function table(columns, rows, words = 1) {
  const cells = (tag, content) =>
    Object.entries(columns).map((column, at) => html(tag, at < words ? { class: "words" } : {}, content(...column)));
  const head = html("tr", {}, cells("th", (title) => title));
  const body = rows.map((row) => html("tr", {}, cells("td", (_, show) => show(row))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}

function formatter(options) {
  const { format } = new Intl.NumberFormat("en-US", options);
  return (value) => (value === null ? "unknown" : format(value));
}

const USD = { style: "currency", currency: "USD" };
const cents = formatter(USD);
const fractions = formatter({ ...USD, minimumFractionDigits: 4 });

export const dollars = (value) => (value && Math.abs(value) < 0.1 ? fractions : cents)(value);
export const count = formatter({});
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", minimumFractionDigits: 1 });
export const cost = (row) => (row.unpriced_requests && row.cost_usd ? "> " : "") + dollars(row.cost_usd);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function moment(at, timeZone) {
  const parts = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(at).toLocaleString("en-US", { ...parts, timeZone });
}
