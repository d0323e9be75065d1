// From a form's fields to a JSON body, and from a refusal back to its field.

import { Refusal } from "./api.js";
import { errorNote } from "./notices.js";

/** A blank field is left out. With `data-settings`, what has changed is sent, blank or not. */
export function bodyOf(form) {
  const fields = [...form.elements].filter((field) => field.name);
  const entries = (list) => Object.fromEntries(list.map((field) => [field.name, valueOf(field)]));
  if ("settings" in form.dataset) return { settings: entries(fields.filter(hasChanged)) };
  return entries(fields.filter((field) => field.value));
}

function valueOf(field) {
  switch (field.type) {
    case "checkbox":
      return field.checked;
    case "file":
      return [...field.files].map(({ name, size, lastModified }) => {
        return { name, size, modified: lastModified / 1000 };
      });
  }
  return field.value;
}

/** A field named `again` repeats the password, and is not sent. */
export function checkRepeat(body) {
  if (body.again !== body.password) throw new Refusal("The two passwords differ.", "again");
  delete body.again;
}

export function hasChanged(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return [...field.options].some((it) => it.selected !== it.defaultSelected);
  if (field.type === "textarea") return field.value !== field.defaultValue;
  return field.value !== field.defaultValue.replace(/[\r\n]/g, ""); // One line holds no break.
}

export function revert(field) {
  if (field.type === "checkbox") field.checked = field.defaultChecked;
  else if (field.options) for (const it of field.options) it.selected = it.defaultSelected;
  else field.value = field.defaultValue;
}

/** Marks the settings that show something other than what the daemon has. */
export function markUnsaved() {
  for (const field of document.querySelectorAll("[data-settings] [name]")) {
    field.toggleAttribute("data-unsaved", hasChanged(field));
  }
}

export function showError(form, error) {
  const note = errorNote(error);
  note.dataset.own = "";
  const field = error.field && form.elements.namedItem(error.field);
  const row = field?.closest?.(".field");
  (row ?? form).append(note);
  if (!row) return;
  field.setAttribute("aria-invalid", "true");
  field.closest("details")?.setAttribute("open", "");
  field.focus();
}

export function clearErrors(form) {
  for (const note of form.querySelectorAll(".error[data-own]")) note.remove();
  for (const field of form.elements) field.removeAttribute("aria-invalid");
}
