// A new key's secret is in one answer only, so the daemon cannot render it.

const reveal = document.getElementById("new-key");

document.getElementById("create-key").addEventListener("done", ({ detail: key }) => {
  reveal.querySelector("b").textContent = key.name;
  reveal.querySelector("code").textContent = key.key;
  reveal.showModal();
});

reveal.addEventListener("close", () => reveal.querySelector("code").replaceChildren());
