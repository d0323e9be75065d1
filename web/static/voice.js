// Hearing a voice and trying the recogniser, through the routes that apps use.

import { send } from "./api.js";
import { clearErrors, showError } from "./forms.js";
import { say } from "./notices.js";

const [setUp, speak, spoken, listen, record, heard] = [
  "set-up", "speak", "spoken", "listen", "record", "heard",
].map((id) => document.getElementById(id));

const offered = [...setUp.language.options];
const likeliest = navigator.languages
  .map((tag) => tag.replace(/^n[bn]\b/, "no")) // Norwegian's two written forms.
  .flatMap((tag) => [tag, `${tag.split("-")[0]}-`])
  .map((start) => offered.find(({ value }) => value.startsWith(start)))
  .find(Boolean);
if (likeliest) for (const option of offered) option.defaultSelected = option === likeliest;

setUp.addEventListener("done", ({ detail: downloads }) => {
  if (downloads.every(({ state }) => state === "done")) say("Both are installed already.");
  scrollTo(0, 0); // To the list of downloads.
});

async function attempt(form, work) {
  clearErrors(form);
  form.setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    showError(form, error);
  } finally {
    form.removeAttribute("aria-busy");
  }
}

speak.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(speak, async () => {
    const body = { input: speak.input.value, voice: event.submitter?.value };
    const sound = await (await send("POST", "/v1/audio/speech", body)).blob();
    URL.revokeObjectURL(spoken.src);
    Object.assign(spoken, { src: URL.createObjectURL(sound), hidden: false, autoplay: true });
  });
});

async function transcribe(recording) {
  heard.textContent = "";
  const form = new FormData();
  form.append("file", recording);
  const { text } = await (await send("POST", "/v1/audio/transcriptions", form)).json();
  heard.textContent = text || "No speech was heard.";
}

listen.file.addEventListener("change", ({ target }) => {
  if (target.files.length) attempt(listen, () => transcribe(target.files[0]));
});

let recorder;

async function startRecording() {
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: true }).catch(() => {
    throw new Error("The browser gave no microphone. Allow it for this page, or choose a file.");
  });
  recorder = new MediaRecorder(microphone);
  recorder.ondataavailable = ({ data }) => {
    for (const track of microphone.getTracks()) track.stop();
    record.textContent = "Record";
    attempt(listen, () => transcribe(data));
  };
  recorder.start();
  record.textContent = "Stop";
}

record.addEventListener("click", () => {
  if (recorder?.state === "recording") recorder.stop();
  else if (!listen.hasAttribute("aria-busy")) attempt(listen, startRecording);
});

if (navigator.mediaDevices) {
  record.hidden = false;
  document.getElementById("no-microphone").remove();
}
