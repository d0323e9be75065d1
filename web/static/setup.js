// The link's secret comes after its #, so that it reaches no log.

import { Refusal } from "./api.js";
import { showError } from "./forms.js";

const form = document.getElementById("setup");

function checkLink() {
  form.hidden = !location.hash;
  document.getElementById("no-link").hidden = !form.hidden;
}

form.addEventListener("prepare", (event) => {
  const body = event.detail;
  if (body.again !== body.password) {
    event.preventDefault();
    showError(form, new Refusal("The two passwords differ.", "again"));
  }
  delete body.again;
  body.link = location.hash.slice(1);
});

addEventListener("hashchange", checkLink);
checkLink();
