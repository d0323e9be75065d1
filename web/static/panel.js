// What every page does. A button or a form names its route, and needs no script of its own:
//
//   data-do="PUT /active"   the route, under /admin/api; {name} stands for a form's field
//   data-body='{...}'       a button's JSON; a form sends its fields
//   data-confirm="Sure?"    asks first
//   data-say="Saved."       says this afterwards
//   data-then="/admin"      goes there afterwards
//
// For more, a page listens for "prepare" (detail: the body, to change) or "done" (the answer).

import { api } from "./api.js";
import { bodyOf, checkRepeat, clearErrors, markUnsaved, showError } from "./forms.js";
import { refresh } from "./live.js";
import { confirmed, say, sayError } from "./notices.js";
import "./taps.js";

async function act(source, verb) {
  if (source.hasAttribute("aria-busy")) return;
  const { do: route, body: json, confirm: question, say: news, then: next } = source.dataset;
  const form = source instanceof HTMLFormElement ? source : null;
  const tell = (name, detail) => {
    return source.dispatchEvent(new CustomEvent(name, { detail, bubbles: true, cancelable: true }));
  };
  if (question && !(await confirmed(question, verb))) return;
  if (form) clearErrors(form);
  const body = form ? bodyOf(form) : json && JSON.parse(json);
  if (!tell("prepare", body)) return;
  source.setAttribute("aria-busy", "true");
  try {
    if (form?.elements.again) checkRepeat(body);
    const filled = route.replace(/{(\w+)}/, (_, name) => encodeURIComponent(body[name].trim()));
    const answer = await askingFirst(filled, form?.querySelector("[data-whole]")?.files[0] ?? body);
    tell("done", answer);
    if (next) return location.assign(next);
    await refresh();
    form?.reset();
    if (news) say(news);
  } catch (error) {
    if (error.field === "replace") return; // The owner has said no.
    if (form) showError(form, error);
    else sayError(error);
  } finally {
    source.removeAttribute("aria-busy");
  }
}

/** With `replace: false`, a route that would take a name from another model asks instead. */
async function askingFirst(route, body) {
  try {
    return await api(route, body);
  } catch (error) {
    if (error.field !== "replace" || !(await confirmed(error.message, "Replace"))) throw error;
    return api(route, { ...body, replace: true });
  }
}

// A board is seldom behind HTTPS, and without it a page has no `navigator.clipboard`.
function copy(button) {
  getSelection().selectAllChildren(button.closest(".copyable").querySelector("code"));
  if (!document.execCommand("copy")) return say("It is selected. Copy it with your browser.");
  getSelection().removeAllRanges();
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.do) act(button, button.textContent.trim());
  else if (button?.matches("[data-copy]")) copy(button);
});

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.do) return;
  event.preventDefault();
  act(event.target, event.submitter?.textContent.trim());
});

document.addEventListener("input", markUnsaved);
document.addEventListener("reset", ({ target: form }) => {
  clearErrors(form);
  for (const field of form.elements) field.removeAttribute("data-unsaved");
});
addEventListener("beforeunload", (event) => {
  if (document.querySelector("[data-unsaved]")) event.preventDefault();
});

// A conversation is not left behind for whoever signs in next.
if (document.body.matches(".outside")) sessionStorage.clear();
