// Telling the owner something, and asking.

import { NoAnswer } from "./api.js";

const toast = document.getElementById("toast");
let fading;

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** A message of the daemon's, whose backticks mark code. All else stays text. */
export function prose(message) {
  return message.split(/`([^`]+)`/).map((piece, n) => (n % 2 ? element("code", "", piece) : piece));
}

export function errorNote(error) {
  const note = element("p", "error", ...prose(error.message));
  note.setAttribute("role", "alert");
  note.classList.toggle("no-answer", error instanceof NoAnswer);
  return note;
}

export function sayError(error) {
  say(error.message, { bad: true });
  toast.firstChild.classList.toggle("no-answer", error instanceof NoAnswer);
}

export function withdrawNoAnswer() {
  const notes = document.querySelectorAll(".no-answer");
  for (const note of notes) note.remove();
  if (notes.length) say("Rockling is back. Try again.");
}

/** Bad news stays until it is dismissed. */
export function say(message, { bad = false } = {}) {
  const close = element("button", "quiet", "Close");
  close.onclick = () => toast.replaceChildren();
  const text = element("span", "", ...prose(message));
  toast.replaceChildren(element("div", bad ? "bad" : "", text, bad ? close : ""));
  clearTimeout(fading);
  if (!bad) fading = setTimeout(close.onclick, 4000);
}

export function confirmed(question, verb) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=yes]").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
