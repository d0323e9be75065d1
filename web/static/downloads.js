// What follows the start of a download. An upload is one whose bytes this page sends.

import { api } from "./api.js";
import { say } from "./notices.js";

const filesOf = (source) => [...(source.querySelector("[type=file]")?.files ?? [])];

document.addEventListener("prepare", ({ target, detail: body }) => {
  if (target.dataset.do !== "POST /imports") return;
  body.origin = filesOf(target).sort((a, b) => b.size - a.size)[0].name;
});

document.addEventListener("done", ({ target, detail: download }) => {
  if (!/^POST \/(downloads|imports|adapters)$/.test(target.dataset.do)) return;
  if (download.state === "done") return say(`${download.name} is installed already.`);
  document.querySelector("[data-live=downloads]")?.scrollIntoView({ block: "center" });
  const files = filesOf(target);
  if (files.length) upload(download, files);
});

async function upload(download, files) {
  const stay = (event) => event.preventDefault();
  addEventListener("beforeunload", stay);
  // Its row in the list of downloads says how it ends.
  await api(`PUT /downloads/${download.id}/content`, new Blob(files)).catch(() => {});
  removeEventListener("beforeunload", stay);
}
