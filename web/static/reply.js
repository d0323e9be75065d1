// One of the model's turns: how it arrives, and how it looks meanwhile.

import { api, Refusal, send } from "./api.js";
import { element, prose } from "./notices.js";

// Each rendering takes the board's CPU from the model.
const MILLISECONDS_BETWEEN_RENDERINGS = 1000;

export class Reply {
  #reasoning = element("p", "");
  #fold = element("details", "reasoning", element("summary", "", "Reasoning"), this.#reasoning);
  #formatted = element("div", "markdown");
  // What has arrived since the last rendering.
  #tail = element("span", "tail");
  #figures = element("p", "figures");
  #break = element("p", "note");
  #rendered = 0;
  #renderedAt = 0;
  node = element("article", "reply");

  constructor(turn = { role: "assistant", content: "", thinking: "", figures: "" }) {
    this.turn = turn;
    this.node.append(this.#fold, this.#formatted, this.#tail, this.#figures, this.#break);
    this.#show();
  }

  /** Gives the failure, if there is one. What came before that or a stop stays in `turn`. */
  async receive(request, signal) {
    this.node.setAttribute("aria-busy", "true");
    // A page that is left cannot note it any more, so it is noted until the reply has ended.
    this.turn.brokenOff = "The page was left.";
    let failure;
    try {
      for await (const line of lines(await send("POST", "/api/chat", await request, signal))) {
        if (line.error) throw new Refusal(line.error);
        this.turn.content += line.message.content;
        this.turn.thinking += line.message.thinking ?? "";
        if (line.done) this.turn.figures = figures(line);
        this.#show();
        if (line.done) break;
        if (Date.now() - this.#renderedAt > MILLISECONDS_BETWEEN_RENDERINGS) {
          this.render(this.turn.content.lastIndexOf("\n") + 1);
        }
      }
      if (!this.turn.figures) throw new TypeError();
    } catch (error) {
      if (signal.aborted) this.turn.figures = "Stopped";
      else failure = error instanceof Refusal ? error : new Refusal("The connection broke.");
    }
    this.turn.brokenOff = failure?.message;
    this.node.removeAttribute("aria-busy");
    this.#show();
    this.render();
    return failure;
  }

  /** Formats the text up to `end`. If that fails, it stays as it was written. */
  async render(end = this.turn.content.length) {
    if (end <= this.#rendered) return;
    this.#renderedAt = Date.now();
    const text = this.turn.content.slice(0, end);
    const answer = await api("POST /markdown", { text }).catch(() => null);
    if (!answer || end <= this.#rendered) return;
    this.#formatted.innerHTML = answer.html;
    this.#rendered = end;
    this.#show();
  }

  #show() {
    this.#fold.hidden = !this.turn.thinking;
    this.#reasoning.textContent = this.turn.thinking.trim();
    this.#tail.textContent = this.turn.content.slice(this.#rendered).trimStart();
    this.#figures.textContent = this.turn.figures;
    const why = !this.node.hasAttribute("aria-busy") && this.turn.brokenOff;
    this.#break.replaceChildren(...(why ? prose(`This reply was broken off. ${why}`) : []));
  }
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const whole = (pending + chunk.value).split("\n");
    pending = whole.pop();
    yield* whole.map((line) => JSON.parse(line));
  }
}

function figures(last) {
  const tokens = last.eval_count;
  const firstToken = (last.load_duration + last.prompt_eval_duration) / 1e9;
  // The first token came with the prompt, before the time of writing began.
  const speed = (tokens - 1) / (last.eval_duration / 1e9);
  return [
    last.model,
    tokens === 1 ? "1 token" : `${tokens} tokens`,
    tokens > 1 && Number.isFinite(speed) && `${speed.toFixed(1)} tokens/s`,
    `first token after ${firstToken.toFixed(2)} s`,
    last.done_reason === "length" && "cut off at the limit",
  ]
    .filter(Boolean)
    .join(" · ");
}
