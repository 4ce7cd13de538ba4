// Figures and dates as text. What is not known reads "unknown", never 0.

const LOCALE = "en-US";
const USD = { style: "currency", currency: "USD" };
const DAY = { month: "short", day: "numeric", timeZone: "UTC" };
const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

function formatter(options) {
  const { format } = new Intl.NumberFormat(LOCALE, options);
  return (value) => (value === null ? "unknown" : format(value).replace("-", "−"));
}

const cents = formatter(USD);
const fractions = formatter({ ...USD, minimumFractionDigits: 4 });
const twoDigits = formatter({ ...USD, maximumSignificantDigits: 2 });
const dated = new Intl.DateTimeFormat(LOCALE, { ...DAY, year: "numeric" });

// A sum too small for its format gets more places, so that it never reads as 0.
const orFiner = (format, least) => (value) => (value && Math.abs(value) < least ? twoDigits : format)(value);

export const dollars = orFiner(cents, 0.02);
export const roundDollars = (value) => (Number.isInteger(value) ? `$${compact(value)}` : dollars(value));
export const count = formatter({});
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", minimumFractionDigits: 1 });
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const isEstimated = (row) => row.estimated || row.estimated_requests;
const marked = (row, value, format) => (value && isEstimated(row) ? "≈" : "") + format(value);

// A figure of a row, marked if the row holds an estimate.
export const money = (row, figure) => marked(row, row[figure], dollars);
export const spent = (row) => (row.unpriced_requests && row.cost_usd ? "> " : "") + money(row, "cost_usd");
export const callCost = (call) => marked(call, call.cost_usd, orFiner(fractions, 0.0001));

export const day = (date) => new Date(date).toLocaleDateString(LOCALE, DAY);
export const fullDay = (date) => dated.format(new Date(date));
export const days = (from, to) => dated.formatRange(new Date(from), new Date(to));

export function moment(at, timeZone) {
  return new Date(at).toLocaleString(LOCALE, { ...DAY, ...TIME, timeZone });
}
