// The second half of a double tap reaches nothing. By then another control may be under the
// finger: Stop in place of Send, the next row's button, or a dialog's Delete.

import { element } from "./notices.js";

// Systems count two taps as one gesture for up to half a second, and a finger strays a little.
const MILLISECONDS = 600;
const MARGIN_PIXELS = 12;

const shield = element("div", "shield");
let lifting;

function cover(button, { left, top, width, height }) {
  const edges = { left: left - MARGIN_PIXELS, top: top - MARGIN_PIXELS };
  const size = { width: width + 2 * MARGIN_PIXELS, height: height + 2 * MARGIN_PIXELS };
  for (const [name, pixels] of Object.entries({ ...edges, ...size })) {
    shield.style[name] = `${pixels}px`;
  }
  // A dialog lies above all else, but is about to close if the button is its own.
  const dialog = document.querySelector("dialog[open]");
  (dialog && !dialog.contains(button) ? dialog : document.body).append(shield);
  clearTimeout(lifting);
  lifting = setTimeout(() => shield.remove(), MILLISECONDS);
}

shield.onmousedown = (event) => event.preventDefault(); // The focus stays where it is.

// A button is measured before its handlers run, and covered after them.
let tapped;
const measure = ({ target, detail: taps }) => {
  const button = taps && target.closest("button");
  tapped = button && [button, button.getBoundingClientRect()];
};
addEventListener("click", measure, { capture: true });
addEventListener("click", () => tapped && cover(...tapped));
