// What a restore has come to. Its models arrive later, or never, so the count follows them.

import { api } from "./api.js";
import { refresh } from "./live.js";
import { element, prose } from "./notices.js";

const summary = element("p", "");
const downloads = new MutationObserver(() => count().catch(() => {}));
let restored;

async function count() {
  const { settings, keys, models, pending } = restored;
  const usable = (await api("GET /models")).filter((it) => !it.problem).map((it) => it.name);
  const waits = ({ name, awaits }) => awaits === "key" || !usable.includes(name);
  const lacking = pending.filter(waits).map((it) => it.name);
  const figures = `Settings: ${settings}, keys: ${keys}, models: ${models - lacking.length}`;
  const text = lacking.length
    ? `Restored in part. ${figures} of ${models}. Not ready yet: ${lacking.join(", ")}.`
    : `Restored. ${figures}.`;
  if (text !== summary.textContent) summary.textContent = text; // It is read aloud at each change.
}

function shown(note) {
  const { name, awaits } = restored.pending.find((it) => it.note === note) ?? {};
  if (awaits === "download") return []; // Its row among the downloads stays true.
  if (awaits !== "key") return element("p", "note", ...prose(note));
  const link = element("a", "", "Give it on the model's page.");
  link.href = `/admin/model?${new URLSearchParams({ name })}`;
  return element("p", "note", `${name} needs its server's key, which a backup leaves out. `, link);
}

document.getElementById("restore").addEventListener("done", async ({ detail }) => {
  restored = detail;
  summary.textContent = "";
  document.getElementById("restored").replaceChildren(summary, ...restored.notes.flatMap(shown));
  const region = document.querySelector("[data-live=downloads]");
  downloads.observe(region, { childList: true, subtree: true });
  await refresh();
  await count();
});
