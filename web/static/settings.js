// What the Settings page needs beyond panel.js.

document.getElementById("first-password")?.addEventListener("done", ({ detail: link }) => {
  location.assign(`/admin/setup${new URL(link.url).hash}`);
});

// A stored secret shows as a mask, which typing has to replace and not add to.
document.addEventListener("beforeinput", ({ target: field }) => {
  if (field.type === "password" && field.value === field.defaultValue) field.select();
});
