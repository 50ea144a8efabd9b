// The buttons that change a task. The placer judges each press anew.

import { segment } from "../address.js";
import { html, useState } from "../html.js";
import { hurry, sentenceOf, server } from "../live.js";
import { requestAsUser, session } from "../session.js";
import { Dialog, Name } from "./basics.js";
import { SignInButton } from "./sign_in.js";

const LABELS = { hold: "Hold", release: "Release", requeue: "Requeue", cancel: "Cancel" };
const DONE = { hold: "Held.", release: "Released.", requeue: "Requeued.", cancel: "Cancelled." };
// What cannot be undone is asked about first.
const WARNINGS = { cancel: "It leaves the queue, or is stopped.", requeue: "It runs again from the start. If it runs now, it is stopped first." };

export function Actions({ task, allowed }) {
  const { identity, writable } = server.use(), { token } = session.use();
  const [asked, setAsked] = useState(null), [outcome, setOutcome] = useState({});

  async function act(action) {
    setOutcome({ text: "Sending…", busy: true });
    try {
      await requestAsUser(`api/v1/tasks/${segment(task)}/${action}`, { method: "POST" });
      setOutcome({ text: DONE[action] });
    } catch (error) {
      setOutcome({ text: sentenceOf(error), failed: true });
    }
    hurry();
  }

  const press = (action) => outcome.busy || (WARNINGS[action] ? setAsked(action) : act(action));
  const buttons = identity && !token
    ? html`<${SignInButton}>Sign in to change it<//>`
    : allowed.map((action) => html`<button key=${action} aria-disabled=${Boolean(outcome.busy)} onClick=${() => press(action)}>${LABELS[action]}</button>`);
  return writable && html`<div class="buttons" id="actions">
    <p role="status" class=${outcome.failed ? "trouble" : "quiet"}>${outcome.text}</p>
    ${buttons}
    ${asked && html`<${Dialog} key="dialog" title=${html`${LABELS[asked]} <${Name} of=${task} />?`} onClose=${() => setAsked(null)}>${(shut) => html`
      <p>${WARNINGS[asked]}</p>
      <div class="buttons">
        <button onClick=${shut}>Leave it</button>
        <button class="main" onClick=${() => (shut(), act(asked))}>${LABELS[asked]} the task</button>
      </div>`}<//>`}
  </div>`;
}
