// A view that shows one answer of the server, and keeps it up to date.

import { h, show } from "./dom.js";
import { loading, problem } from "./parts.js";
import { poll } from "./polling.js";

/** `draw` takes the answer, and a function that asks again at once. */
export function liveView(signal, ask, draw, title) {
  const [trouble, content] = [h("div"), h("div.rows", loading())];
  let hasAnswer;

  function use(answer) {
    hasAnswer = true;
    show(trouble);
    show(content, draw(answer, refresh));
  }

  function fail(error) {
    show(trouble, problem(error));
    if (!hasAnswer) show(content);
  }

  const refresh = poll(signal, ask, use, fail, 2);
  return h("div.view", title && h("div.heading", h("h1", title)), trouble, content);
}
