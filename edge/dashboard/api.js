// The gateway's routes, called with the visitor's key. The key is kept until the tab closes.

const KEY = "kedge-key";
const TIMEOUT_MS = 30_000;
const DATABASE_CODES = ["no_database", "database_down"];

export class Refusal extends Error {
  constructor(message, status = 0, code = null) {
    super(message);
    this.status = status; // 0 if the gateway gave no answer.
    this.code = code;
  }

  get needsDatabase() {
    return DATABASE_CODES.includes(this.code);
  }
}

export const hasKey = () => Boolean(sessionStorage.getItem(KEY));
export const rememberKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

function unanswered() {
  throw new Refusal("The gateway does not answer.");
}

async function send(path, { method, body } = {}) {
  const headers = { "content-type": "application/json", "x-kedge-key": encodeURI(sessionStorage.getItem(KEY) ?? "") };
  const options = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(`/v1/${path}`, options).catch(unanswered);
  if (response.ok) return response;
  const error = (await response.json().catch(() => null))?.error;
  throw new Refusal(error?.message ?? `The gateway answered ${response.status}.`, response.status, error?.code);
}

export const ask = async (path, options) => (await send(path, options)).json().catch(unanswered);

const usagePath = (route, { period, filters }, query) =>
  `usage/${route}?${new URLSearchParams({ period, ...filters, ...query })}`;

export const usage = (route, place, query) => ask(usagePath(route, place, query));

export const summary = (place, group_by, query) => usage("summary", place, { group_by, ...query });

export async function csv(route, place, query) {
  const response = await send(usagePath(route, place, { ...query, format: "csv" }));
  const [, name] = response.headers.get("content-disposition").match(/filename="(.*)"/);
  return new File([await response.blob().catch(unanswered)], name, { type: "text/csv" });
}
