// A conversation. It is kept in this tab alone: the daemon stores none of it.

import { bodyOf } from "./forms.js";
import { element, errorNote, say } from "./notices.js";
import { Reply } from "./reply.js";

const thread = document.getElementById("thread");
const composer = document.getElementById("composer");
const choices = document.getElementById("choices");
const attached = document.getElementById("attached");
const picker = document.getElementById("picker");
const box = composer.elements.text;
const STORE = `chat:${location.pathname}`;

let turns = [];
let pictures = []; // As data URLs.
let underWay = null;

async function submit() {
  if (underWay || !(box.value.trim() || pictures.length) || !choices.reportValidity()) return;
  const question = { role: "user", content: box.value.trim(), pictures };
  const history = turns;
  const reply = new Reply();
  const asked = bubble(question);
  thread.querySelector(".error")?.remove();
  thread.append(asked, reply.node);
  draft("", []);
  scrollTo(0, document.body.scrollHeight);
  busy(new AbortController());
  try {
    await reply.receive(request([...history, question]), underWay.signal);
  } catch (error) {
    if (history === turns) thread.append(errorNote(error));
  }
  busy(null);
  if (history !== turns) return; // A new chat has begun meanwhile.
  if (reply.turn.content || reply.turn.figures) {
    turns.push(question, reply.turn);
    save();
  } else {
    // Nothing came of it, so the question goes back for another try.
    asked.remove();
    reply.node.remove();
    draft(box.value || question.content, [...question.pictures, ...pictures]);
  }
}

function request(conversation) {
  const { model, system, think, max_tokens, ...options } = bodyOf(choices);
  const messages = conversation.map(({ role, content, pictures = [] }) => {
    return { role, content, images: pictures.map((url) => url.split(",")[1]) };
  });
  options.num_predict = max_tokens;
  return { model, system, think: think || undefined, messages, options };
}

function bubble({ content, pictures }) {
  return element("article", "question", ...pictures.map(image), element("p", "", content));
}

const image = (src) => Object.assign(new Image(), { src, alt: "Attached image" });

function draft(text, urls) {
  box.value = text;
  pictures = urls;
  const buttons = urls.map((url, index) => {
    const button = element("button", "", image(url));
    button.type = "button";
    button.title = button.ariaLabel = "Remove the image";
    button.onclick = () => draft(box.value, urls.filter((_, other) => other !== index));
    return button;
  });
  attached?.replaceChildren(...buttons);
}

function attach(files) {
  for (const file of files) {
    if (!file.type.startsWith("image/")) {
      say(`${file.name} is not an image.`, { bad: true });
      continue;
    }
    const reader = new FileReader();
    reader.onload = () => draft(box.value, [...pictures, reader.result]);
    reader.readAsDataURL(file);
  }
}

function busy(controller) {
  const { send, stop } = composer.elements;
  const hadFocus = [send, stop].includes(document.activeElement);
  underWay = controller;
  send.hidden = Boolean(controller);
  stop.hidden = !controller;
  if (hadFocus) (controller ? stop : send).focus();
}

function save() {
  try {
    sessionStorage.setItem(STORE, JSON.stringify({ turns, choices: bodyOf(choices) }));
  } catch {
    sessionStorage.removeItem(STORE); // Images have outgrown the browser's allowance.
  }
}

function restore() {
  const saved = JSON.parse(sessionStorage.getItem(STORE));
  if (!saved) return;
  for (const [name, value] of Object.entries(saved.choices)) {
    const field = choices.elements[name];
    if (field.type === "checkbox") field.checked = value;
    else field.value = value;
  }
  if (!choices.elements.model.value) choices.reset(); // That model has been deleted since.
  turns = saved.turns;
  for (const turn of turns) {
    const reply = turn.role === "assistant" && new Reply(turn);
    thread.append(reply ? reply.node : bubble(turn));
    if (reply) reply.render();
  }
}

composer.onsubmit = (event) => {
  event.preventDefault();
  submit();
};
composer.elements.stop.onclick = () => underWay?.abort();
composer.onkeydown = (event) => {
  if (event.key === "Escape") underWay?.abort();
  if (event.target !== box || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (matchMedia("(pointer: coarse)").matches) return; // A phone has no Shift+Enter.
  event.preventDefault();
  submit();
};
choices.onsubmit = (event) => event.preventDefault();
choices.onchange = save;
choices.addEventListener("invalid", () => (choices.querySelector("details").open = true), true);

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

// The page follows a growing reply, unless the reader has scrolled up.
let height = 0;
new ResizeObserver(() => {
  if (thread.children.length && scrollY + innerHeight > height - 60) {
    scrollTo(0, document.body.scrollHeight);
  }
  height = document.body.scrollHeight;
}).observe(thread);

restore();
