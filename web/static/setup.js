// The link's secret comes after its #, so that it reaches no log.

import { api } from "./api.js";
import { prose } from "./notices.js";

const form = document.getElementById("setup");
const badLink = document.getElementById("bad-link");
const NO_SECRET =
  "This address lacks its secret. Open the whole link that `rockling admin-link` prints.";

async function checkLink() {
  const link = location.hash.slice(1);
  const asking = () => api("POST /link/check", { link }).then(() => "", (error) => error.message);
  const problem = link ? await asking() : NO_SECRET;
  badLink.querySelector("p").replaceChildren(...prose(problem));
  badLink.hidden = !problem;
  form.hidden = Boolean(problem);
  form.elements.password.focus();
}

form.addEventListener("prepare", ({ detail: body }) => (body.link = location.hash.slice(1)));
addEventListener("hashchange", checkLink);
checkLink();
