// What a restore has brought back, and what it could not.

import { element, prose } from "./notices.js";

document.getElementById("restore").addEventListener("done", ({ detail: restored }) => {
  const { settings, keys, models, notes } = restored;
  document.getElementById("restored").replaceChildren(
    element("p", "", `Restored. Settings: ${settings}, keys: ${keys}, models: ${models}.`),
    ...notes.map((note) => element("p", "note", ...prose(note))),
  );
});
