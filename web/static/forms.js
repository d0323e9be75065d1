// From a form's fields to a JSON body, and from a refusal back to its field.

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
    case "number":
      return field.valueAsNumber;
    case "file":
      return [...field.files].map(({ name, size, lastModified }) => {
        return { name, size, modified: lastModified / 1000 };
      });
  }
  return field.value;
}

function hasChanged(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return !field.selectedOptions[0].defaultSelected;
  return field.value !== field.defaultValue;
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
