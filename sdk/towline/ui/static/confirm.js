// Asks before a change is made.

import { h, show } from "./dom.js";
import { button, problem } from "./parts.js";

/** Resolves when the dialog has closed. If `act` fails, the dialog stays and says why. */
export function confirm(question, consequence, verb, act, field) {
  const failure = h("div");
  const yes = button(verb, accept, { class: "primary" });
  const no = button("Go back", () => dialog.close(), { autofocus: true });
  const dialog = h("dialog", { "aria-label": question }, h("h2", question), h("p", consequence), field, failure, h("footer", no, yes));
  async function accept() {
    yes.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      show(failure, problem(error));
      yes.disabled = false;
      no.focus();
    }
  }
  return open(dialog);
}

/** Says why something that needs no question has failed. */
export function tell(title, error) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), problem(error), h("footer", button("Close", () => dialog.close())));
  return open(dialog);
}

function open(dialog) {
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}
