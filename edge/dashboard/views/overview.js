// The first screen: what was spent and saved, what to change, and where the money went.

import { summary, usage } from "../api.js";
import { titleOf } from "../fields.js";
import { card, link, nothing } from "../parts/basics.js";
import { legend } from "../parts/charts.js";
import { briefAdvice, missList } from "../parts/findings.js";
import { needsDatabase } from "../parts/notices.js";
import { conversationList, ranking, shapeList } from "../parts/rows.js";
import { tiles } from "../parts/tiles.js";
import { hitChart, spendChart } from "../parts/timeline.js";
import { PROMPT_SERIES } from "../parts/tokens.js";
import { inView } from "../place.js";
import { NO_ADVICE } from "./advice.js";
import { ALL_CONTROLS, loadScope, noCalls } from "./scope.js";

export const title = "Overview";
export const controls = ALL_CONTROLS;

const RANKED = ["tag:user", "tag:repo", "model", "session", "key", "provider", "tenant"]; // The first three that apply.
const LISTED = 5;

async function loadRankings(place, visitor) {
  const known = (await usage("fields", place)).rows.map((row) => row.field);
  const isUseful = (field) => known.includes(field) && !place.filters[field] && (field !== "key" || visitor.key);
  const fields = RANKED.filter(isUseful).slice(0, 3);
  return Promise.all(fields.map((field) => summary(place, field, { limit: LISTED })));
}

export async function load(place, visitor) {
  const scope = await loadScope(place, "shape", { compare: "previous" });
  const { from, to, total, database } = scope.about;
  if (!total.requests) return scope;
  const [series, advice, misses, conversations, rankings] = await Promise.all([
    summary(place, from === to ? "hour" : "day"),
    database === "up" && usage("advice", place, { limit: 3 }),
    usage("misses", place, { limit: LISTED }),
    summary(place, "conversation", { limit: LISTED }),
    loadRankings(place, visitor),
  ]);
  return { ...scope, series, advice, misses, conversations, rankings };
}

const seeAll = (place, what) => link(place, "See all", { class: "more", "aria-label": `See all ${what}` });

function adviceCard({ advice, about }, place) {
  const heading = { id: "advice", title: "What to change", size: "half" };
  if (!advice) return card(heading, nothing(needsDatabase("Advice, filters, people and repositories", about.database)));
  if (!advice.rows.length) return card(heading, nothing(NO_ADVICE));
  return card({ ...heading, aside: seeAll(inView(place, "advice"), "advice") }, briefAdvice(advice.rows, place));
}

function rankingCard(ranked, place, size) {
  const group = ranked.group_by;
  const words = `by ${titleOf(group).toLowerCase()}`;
  const aside = seeAll(inView(place, "breakdown", { group }), words);
  return card({ id: `by-${group}`, title: `Spend ${words}`, aside, size }, ranking(ranked, place));
}

export function render(data, context) {
  const { about, series, misses, conversations, rankings } = data;
  const { place } = context;
  if (!about.total.requests) return noCalls(about, context);
  const allConversations = seeAll(inView(place, "breakdown", { group: "conversation" }), "conversations");
  const allMisses = seeAll(inView(place, "misses"), "misses");
  return [
    tiles(about),
    adviceCard(data, place),
    spendChart(series, place),
    rankings.map((ranked) => rankingCard(ranked, place, ["", "half", "third"][rankings.length - 1])),
    card(
      { id: "misses", title: "Costliest misses", aside: allMisses, size: "half" },
      missList(misses, place, { isBrief: true }),
    ),
    card(
      { id: "conversations", title: "Costliest conversations", aside: allConversations, size: "half" },
      conversationList(conversations, place),
    ),
    hitChart(series, place),
    card(
      { id: "shapes", title: "By request shape", aside: legend(PROMPT_SERIES), size: "half" },
      shapeList(about, place),
    ),
  ];
}
