// What a task prints, as it comes.

import { address, segment, withQuery } from "../address.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../html.js";
import { sentenceOf, server } from "../live.js";
import { requestAsUser, session } from "../session.js";
import { Choice, Note, Section, startIn } from "./basics.js";
import { SignInButton } from "./sign_in.js";

const TAIL_BYTES = 64 << 10;
const KEPT_CHARACTERS = 4 * TAIL_BYTES;
const RETRY_MS = 3000;

// As a terminal would leave it: with no colour codes, and a progress bar only as it last stood.
const asOnATerminal = (text) => text.replace(/\x1b\[[0-9;:?]*[A-Za-z]/g, "").split("\n")
  .map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");

async function follow(path, signal, show) {
  const reader = (await requestAsUser(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    text = (text + piece.value).slice(-KEPT_CHARACTERS);
    show({ text });
  }
  show({ text, ended: true });
}

// A browser has few connections to one server, so a tab that is not in view gives its own up.
function useOutput(path, user) {
  const [state, setState] = useState({}), [tries, setTries] = useState(0);
  useEffect(() => {
    const stop = new AbortController(), { signal } = stop, again = () => signal.aborted || setTries(tries + 1);
    document.addEventListener("visibilitychange", again, { signal });
    if (!document.hidden) {
      follow(path, signal, setState).catch((error) => {
        if (signal.aborted) return;
        setState((before) => ({ ...before, error }));
        if (!(error.status < 500)) setTimeout(again, RETRY_MS);
      });
    }
    return () => stop.abort();
  }, [path, user, tries]);
  return state;
}

function Text({ path, user }) {
  const { text, ended, error } = useOutput(path, user), box = useRef(), atEnd = useRef(true);
  useLayoutEffect(() => void (box.current && atEnd.current && (box.current.scrollTop = box.current.scrollHeight)), [text]);
  const onScroll = ({ target }) => (atEnd.current = target.scrollTop + target.clientHeight > target.scrollHeight - 20);
  return html`
    ${text && html`<pre ref=${box} tabindex="0" role="region" aria-label="What it printed" onScroll=${onScroll}>${asOnATerminal(text)}</pre>`}
    ${error ? html`<p class="trouble">${sentenceOf(error)}</p>` : !text && html`<${Note}>${ended ? "It printed nothing." : "Waiting for output…"}<//>`}
    ${text?.length >= TAIL_BYTES / 2 && html`<${Note}>This may be only its end. <code>rackfit logs</code> prints all.<//>`}`;
}

// `attempts` are those that were started.
export function Output({ task, attempts }) {
  const { query } = address.use(), { identity } = server.use(), { token, user } = session.use();
  const { attempt, nodes } = attempts.find((each) => each.attempt === startIn(query, "attempt")) ?? attempts.at(-1);
  const member = Math.min(startIn(query, "member"), nodes.length - 1);
  const path = withQuery(`api/v1/tasks/${segment(task)}/output`, { attempt, member, tail: TAIL_BYTES, follow: true });
  const tools = html`
    ${attempts.length > 1 && html`<${Choice} param="attempt" label="Attempt" value=${attempt} options=${attempts.map((each) => [each.attempt, `Attempt ${each.attempt}`])} />`}
    ${nodes.length > 1 && html`<${Choice} param="member" label="Member" value=${member} options=${nodes.map((node, index) => [index, `Member ${index}, on ${node}`])} />`}`;
  return html`<${Section} id="output" title="Output" tools=${tools}>
    ${identity && !token ? html`<p><${SignInButton}>Sign in to read it<//></p>` : html`<${Text} key=${path} path=${path} user=${user} />`}
  <//>`;
}
