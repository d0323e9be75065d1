// What follows the start of a download. An upload is one whose bytes this page sends.

import { api } from "./api.js";
import { say, sayError } from "./notices.js";

const filesOf = (source) => [...(source.querySelector("[type=file]")?.files ?? [])];

document.addEventListener("prepare", ({ target, detail: body }) => {
  if (target.dataset.do !== "POST /imports") return;
  body.origin = filesOf(target).sort((a, b) => b.size - a.size)[0].name;
});

document.addEventListener("done", ({ target, detail: download }) => {
  if (!/^POST \/(downloads|imports|adapters)$/.test(target.dataset.do)) return;
  if (download.state === "done") return say(`${download.name} is installed already.`);
  if (!download.adapter) scrollTo(0, 0); // To the list of downloads.
  const files = filesOf(target);
  if (files.length) upload(download, files);
});

async function upload(download, files) {
  const stay = (event) => event.preventDefault();
  addEventListener("beforeunload", stay);
  try {
    await api(`PUT /downloads/${download.id}/content`, new Blob(files));
  } catch (error) {
    // Its row tells of a cancel or a refusal, but not of a proxy that let nothing through.
    const { state } = await api(`GET /downloads/${download.id}`).catch(() => download);
    if (state !== "cancelled" && state !== "failed") sayError(error);
  } finally {
    removeEventListener("beforeunload", stay);
  }
}
