// Keeps each `data-live` region as the daemon renders it. A hidden tab costs the board nothing.

import { api } from "./api.js";
import { morph } from "./morph.js";

const regions = new Map(
  [...document.querySelectorAll("[data-live]")].map((region) => [region.dataset.live, region]),
);
const waiting = [];
let source, retry;

/** Starts the stream afresh, and resolves once the page is up to date. */
export function refresh() {
  source?.close();
  clearTimeout(retry);
  if (!regions.size || document.hidden) return settle();
  const query = new URLSearchParams(location.search);
  query.set("regions", [...regions.keys()]);
  source = new EventSource(`/admin/live?${query}`);
  source.onmessage = show;
  source.onerror = recover;
  return new Promise((resolve) => waiting.push(resolve));
}

function show(event) {
  const template = document.createElement("template");
  for (const [name, html] of Object.entries(JSON.parse(event.data))) {
    template.innerHTML = html;
    localise(template.content);
    morph(regions.get(name), template.content);
  }
  document.body.classList.remove("offline");
  settle();
}

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    time.textContent =
      moment.toDateString() === new Date().toDateString()
        ? moment.toLocaleTimeString()
        : moment.toLocaleString([], { dateStyle: "short", timeStyle: "short" });
  }
}

async function recover() {
  source.close();
  settle();
  retry = setTimeout(refresh, 3000);
  // A stream cannot tell an ended login from a stopped daemon, but a request can.
  await api("GET /status").catch(() => document.body.classList.add("offline"));
}

function settle() {
  for (const resolve of waiting.splice(0)) resolve();
}

document.addEventListener("visibilitychange", refresh);
localise(document);
refresh();
