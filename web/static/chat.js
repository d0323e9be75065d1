// A conversation. It is kept in this tab alone: the daemon stores none of it.

import { api } from "./api.js";
import { bodyOf, clearErrors, showError } from "./forms.js";
import { keep, recall } from "./kept.js";
import { element, errorNote, say, sayError } from "./notices.js";
import { readPicture } from "./pictures.js";
import { Reply } from "./reply.js";

const thread = document.getElementById("thread");
const composer = document.getElementById("composer");
const choices = document.getElementById("choices");
const attached = document.getElementById("attached");
const picker = document.getElementById("picker");
const box = composer.elements.text;
const again = element("button", "again", "Try again");
const NO_ROOM = "The browser had no room to keep an image.";

let turns = [];
let pictures = []; // As data URLs.
let attaching = Promise.resolve();
let underWay = null;

async function submit() {
  await attaching;
  if (underWay || !(box.value.trim() || pictures.length)) return;
  const question = { role: "user", content: box.value.trim(), pictures };
  draft("", []);
  ask(question);
}

async function ask(question) {
  const history = turns;
  const reply = new Reply();
  const asked = bubble(question);
  const messages = [...turns, question].map(message);
  for (const old of [again, thread.querySelector(":scope > .error")]) old?.remove();
  clearErrors(choices);
  thread.append(asked, reply.node);
  turns.push(question, reply.turn);
  save();
  scrollTo(0, document.body.scrollHeight);
  busy(new AbortController());
  const failure = await reply.receive(request(messages), underWay.signal);
  busy(null);
  if (history !== turns) return; // A new chat has begun meanwhile.
  if (failure && !reply.turn.content && !reply.turn.thinking) {
    // Nothing came of it, so the question goes back for another try.
    takeBack();
    const text = [question.content, box.value].filter(Boolean).join("\n\n");
    draft(text, [...question.pictures, ...pictures]);
    if (failure.field) showError(choices, failure);
    else thread.append(errorNote(failure));
  } else if (failure) {
    thread.append(again);
  }
  save();
}

/** Removes the last question, which it returns, and its reply. */
function takeBack() {
  for (const node of [...thread.querySelectorAll("article")].slice(-2)) node.remove();
  return turns.splice(-2)[0];
}

function message({ role, content, pictures = [] }) {
  return { role, content, images: pictures.filter(Boolean).map((url) => url.split(",")[1]) };
}

async function request(messages) {
  const { model, system, think, ...settings } = bodyOf(choices);
  const isTuned = Object.keys(settings).length;
  const { max_tokens, ...options } = isTuned ? await api("POST /typed-settings", { settings }) : {};
  options.num_predict = max_tokens;
  return { model, system, think: think || undefined, messages, options };
}

function bubble({ content, pictures }) {
  const gone = () => element("small", "", NO_ROOM);
  const shown = pictures.map((url) => (url ? image(url) : gone()));
  return element("article", "question", ...shown, element("p", "", content));
}

const image = (src) => Object.assign(new Image(), { src, alt: "Attached image" });

function draft(text, urls) {
  box.value = text;
  pictures = urls.filter(Boolean);
  const buttons = pictures.map((url, index) => {
    const button = element("button", "", image(url));
    button.type = "button";
    button.title = button.ariaLabel = "Remove the image";
    button.onclick = () => draft(box.value, pictures.filter((_, other) => other !== index));
    return button;
  });
  attached?.replaceChildren(...buttons);
}

function attach(files) {
  for (const file of files) {
    attaching = attaching
      .then(() => readPicture(file))
      .then((url) => draft(box.value, [...pictures, url]))
      .catch(sayError);
  }
}

function busy(controller) {
  const { send, stop } = composer.elements;
  // Not to the other button, which a second Enter would press.
  if (composer.querySelector("button:focus-visible")) box.focus();
  underWay = controller;
  send.hidden = Boolean(controller);
  stop.hidden = !controller;
}

function save() {
  keep({ turns, choices: bodyOf(choices), draft: { content: box.value, pictures } });
}

const offers = ({ options }, value) => !options || [...options].some((it) => it.value === value);

function restore(kept) {
  for (const [name, value] of Object.entries(kept.choices)) {
    const field = choices.elements[name];
    if (field.type === "checkbox") field.checked = value;
    else if (offers(field, value)) field.value = value;
    else say(`${value} is no longer installed, so ${field.value} will answer.`);
  }
  if (kept.draft) draft(kept.draft.content, kept.draft.pictures);
  if (kept.draft?.pictures.includes(null)) say(NO_ROOM, { bad: true });
  turns = kept.turns;
  for (const turn of turns) {
    const reply = turn.role === "assistant" && new Reply(turn);
    thread.append(reply ? reply.node : bubble(turn));
    if (reply) reply.render();
  }
  if (turns.at(-1)?.brokenOff) thread.append(again);
}

composer.onsubmit = (event) => {
  event.preventDefault();
  submit();
};
composer.elements.stop.onclick = () => underWay?.abort();
document.onkeydown = (event) => {
  if (event.key === "Escape") underWay?.abort();
  if (event.target !== box || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (matchMedia("(pointer: coarse)").matches) return; // A phone has no Shift+Enter.
  event.preventDefault();
  submit();
};
again.onclick = () => ask(takeBack());
choices.onsubmit = (event) => event.preventDefault();

if (picker) {
  composer.elements.attach.onclick = () => picker.click();
  box.onpaste = (event) => attach(event.clipboardData.files);
  picker.onchange = () => {
    attach(picker.files);
    picker.value = "";
  };
}

document.getElementById("new-chat")?.addEventListener("click", () => {
  underWay?.abort();
  turns = [];
  thread.replaceChildren();
  save();
  box.focus();
});

// A phone may discard a hidden tab without another word.
document.addEventListener("visibilitychange", save);
addEventListener("pagehide", save);

// The page follows a growing reply, unless the reader has scrolled up.
let height = 0;
new ResizeObserver(() => {
  if (thread.children.length && scrollY + innerHeight > height - 60) {
    scrollTo(0, document.body.scrollHeight);
  }
  height = document.body.scrollHeight;
}).observe(thread);

const kept = recall();
if (kept) restore(kept);
