// What the Settings page needs beyond panel.js.

import { element, prose } from "./notices.js";

document.getElementById("restore").addEventListener("done", ({ detail: restored }) => {
  const { settings, keys, models, notes } = restored;
  document.getElementById("restored").replaceChildren(
    element("p", "", `Restored. Settings: ${settings}, keys: ${keys}, models: ${models}.`),
    ...notes.map((note) => element("p", "note", ...prose(note))),
  );
});

document.getElementById("first-password")?.addEventListener("done", ({ detail: link }) => {
  location.assign(`/admin/setup${new URL(link.url).hash}`);
});

// A stored secret shows as a mask, which typing has to replace and not add to.
document.addEventListener("beforeinput", ({ target: field }) => {
  if (field.type === "password" && field.value === field.defaultValue) field.select();
});
