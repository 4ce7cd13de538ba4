// The views, in the order of their tabs. Each has a `title`, its `controls`, `load(place, visitor)` and
// `render(data, { place, visitor, refresh })`.

import * as advice from "./advice.js";
import * as breakdown from "./breakdown.js";
import * as budgets from "./budgets.js";
import * as conversation from "./conversation.js";
import * as keys from "./keys.js";
import * as misses from "./misses.js";
import * as overview from "./overview.js";

export const VIEWS = new Map(Object.entries({ overview, breakdown, misses, advice, budgets, keys, conversation }));

export const viewNamed = (name) => VIEWS.get(name) ?? overview;
