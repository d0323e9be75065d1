// Keeps each `data-live` region as the daemon renders it, and says so when it cannot.
// A hidden tab costs the board nothing.

import { checkLogin } from "./api.js";
import { markUnsaved } from "./forms.js";
import { morph } from "./morph.js";
import { withdrawNoAnswer } from "./notices.js";

// The daemon sends something every 2 s. A frozen one, or a cut network, ends no stream.
const MILLISECONDS = { untilStale: 8000, untilNewStream: 25000, afterAnError: 2000 };

const notice = document.getElementById("offline");
const regions = new Map(
  [...document.querySelectorAll("[data-live]")].map((region) => [region.dataset.live, region]),
);
const waiting = [];
let source, retry, staling;
let heard = new Date();

/** Starts the stream afresh, and resolves once the page is up to date or marked as stale. */
export function refresh() {
  source?.close();
  clearTimeout(retry);
  if (!notice || document.hidden) {
    staling = clearTimeout(staling);
    return settle();
  }
  const query = new URLSearchParams(location.search);
  query.set("regions", [...regions.keys()]);
  source = new EventSource(`/admin/live?${query}`);
  source.onmessage = show;
  source.onerror = recover;
  awaitMore();
  return new Promise((resolve) => waiting.push(resolve));
}

function awaitMore() {
  clearTimeout(retry);
  staling ??= setTimeout(markStale, MILLISECONDS.untilStale);
  retry = setTimeout(refresh, MILLISECONDS.untilNewStream);
}

function show(event) {
  const template = document.createElement("template");
  for (const [name, html] of Object.entries(JSON.parse(event.data))) {
    template.innerHTML = html;
    localise(template.content);
    morph(regions.get(name), template.content);
  }
  markUnsaved();
  heard = new Date();
  document.body.classList.remove("offline");
  withdrawNoAnswer();
  staling = clearTimeout(staling);
  awaitMore();
  settle();
}

function markStale() {
  staling = clearTimeout(staling);
  notice.querySelector("time").dateTime = heard.toISOString();
  localise(notice);
  document.body.classList.add("offline");
  settle();
}

async function recover() {
  const lastHeard = heard;
  source.close();
  clearTimeout(retry);
  retry = setTimeout(refresh, MILLISECONDS.afterAnError);
  settle();
  if (document.querySelector("form[aria-busy]")) return; // It may be changing the login.
  // A stream cannot tell an ended login from a stopped daemon, but a request can.
  if (!(await checkLogin()) && heard === lastHeard) markStale();
}

function localise(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const moment = new Date(time.dateTime);
    const isToday = moment.toDateString() === new Date().toDateString();
    const brief = { weekday: isToday ? undefined : "short", hour: "numeric", minute: "2-digit" };
    const full = isToday ? { timeStyle: "medium" } : { dateStyle: "short", timeStyle: "short" };
    time.textContent = moment.toLocaleString([], time.closest("[data-brief]") ? brief : full);
  }
}

function settle() {
  for (const resolve of waiting.splice(0)) resolve();
}

document.addEventListener("visibilitychange", refresh);
addEventListener("online", refresh);
localise(document);
refresh();
