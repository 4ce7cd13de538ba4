// The fields by which calls are grouped and filtered, and what the page calls them.

export const TAG = "tag:";

export const TITLES = new Map([
  ["tag:user", "Person"],
  ["tag:repo", "Repository"],
  ["model", "Model asked for"],
  ["target_model", "Model priced"],
  ["key", "Key"],
  ["session", "Session"],
  ["conversation", "Conversation"],
  ["provider", "Provider"],
  ["tenant", "Tenant"],
  ["shape", "Shape"],
  ["cause", "Cause"],
  ["day", "Day"],
]);

const CAUSES = new Map([
  ["none", "No miss"],
  ["first-call", "First call"],
  ["expired", "Cache expired"],
  ["tools-changed", "Tools changed"],
  ["system-changed", "System prompt changed"],
  ["history-edited", "History edited"],
  ["setting-changed", "Model or setting changed"],
  ["rerouted", "Sent to another target"],
  ["below-minimum", "Too short to cache"],
  ["provider-missed", "Provider missed"],
]);

export const titleOf = (field) => TITLES.get(field) ?? field.replace(TAG, "Tag ");

export const causeOf = (cause) => CAUSES.get(cause) ?? cause;

export const nameOfValue = (field, value) => (field === "cause" ? causeOf(value) : value);

// A conversation has a view of its own, and a day is a period.
export const isFilter = (name) => name.startsWith(TAG) || (TITLES.has(name) && !["conversation", "day"].includes(name));

// These rows gather calls of many values.
export const isRemainder = (value) => ["(other)", "(before the database)"].includes(value);
