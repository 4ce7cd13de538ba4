// Loads the view that the URL names, draws it, and keeps it current.

import { ask, forgetKey, hasKey, rememberKey } from "./api.js";
import { present } from "./dom.js";
import { closeDialog } from "./parts/dialog.js";
import { frame } from "./parts/frame.js";
import { patch } from "./patch.js";
import { currentPlace } from "./place.js";
import { viewNamed } from "./views/index.js";
import { signIn } from "./views/sign-in.js";
import { loading, refused } from "./views/unavailable.js";

const LOADING_AFTER_MS = 250; // A quicker answer replaces the old view with no flicker between.
const SHORTEST_PAUSE_MS = 5000;
const LONGEST_PAUSE_MS = 60_000;
const PAUSE_PER_LOAD = 20; // A view that takes long to answer is asked for less often.

const page = document.getElementById("page");
let visitor = null; // What /v1/whoami said.
let shown = null; // The latest answers for this URL, and when they came.
let turn = 0;
let timer;

function draw(place, content, more) {
  const view = viewNamed(place.view);
  document.title = `${view.title} · Kedge`;
  patch(page, present(frame({ place, view, visitor, content, ...more })));
}

function drawShown(place, fault) {
  const content = viewNamed(place.view).render(shown.data, { place, visitor, refresh });
  draw(place, content, { data: shown.data, stale: fault && { fault, since: shown.at } });
}

async function load(place) {
  visitor = await ask("whoami");
  return viewNamed(place.view).load(place, visitor);
}

async function refresh() {
  const place = currentPlace();
  const mine = ++turn;
  const began = performance.now();
  clearTimeout(timer);
  if (!shown) timer = setTimeout(() => draw(place, loading()), LOADING_AFTER_MS);
  const answer = await load(place).catch((fault) => fault);
  if (mine !== turn) return;
  clearTimeout(timer);
  if (answer.status === 401) return askForKey(answer);
  const pause = Math.max(SHORTEST_PAUSE_MS, PAUSE_PER_LOAD * (performance.now() - began));
  timer = setTimeout(refreshIfSeen, Math.min(pause, LONGEST_PAUSE_MS));
  if (!(answer instanceof Error)) {
    shown = { data: answer, at: new Date() };
    drawShown(place);
  } else if (shown) {
    drawShown(place, answer);
  } else {
    draw(place, refused(answer, { place, refresh }));
  }
}

function refreshIfSeen() {
  if (!document.hidden && !document.getElementById("sign-in")) refresh();
}

function askForKey(refusal) {
  const reason = hasKey() ? refusal : null;
  forgetKey();
  closeDialog();
  visitor = null;
  shown = null;
  page.replaceChildren(signIn(reason, refresh));
  document.getElementById("key").focus();
}

// `kedge demo` prints a link that holds its key. The key leaves the address bar before anything is drawn.
function takeKeyFromLink() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (!given.has("sign-in")) return;
  rememberKey(given.get("sign-in"));
  given.delete("sign-in");
  history.replaceState(null, "", `#${given}`);
}

function arrive() {
  takeKeyFromLink();
  closeDialog();
  shown = null;
  scrollTo(0, 0);
  refresh();
}

window.addEventListener("hashchange", arrive);
document.addEventListener("visibilitychange", refreshIfSeen);
arrive();
