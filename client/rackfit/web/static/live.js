// Keeps all that is on the page up to date, and knows how old it is when that fails.
//
// Each round asks the server for the present edition, and reads anew whatever is from another. The
// page is as old as the last round that did all of that, whatever has gone wrong since.

import { withQuery } from "./address.js";
import { store, useEffect, useState } from "./html.js";

const ROUND_MS = 1000;
const PULSE_TIMEOUT_MS = 5000;
const READ_TIMEOUT_MS = 60_000;

export class Refusal extends Error {
  constructor(status, { reason, error }) {
    super(error);
    Object.assign(this, { status, reason });
  }
}

export async function request(path, options) {
  const response = await fetch(path, options);
  if (response.ok) return response;
  const fallback = { error: `The server answered with the status ${response.status}.` };
  throw new Refusal(response.status, await response.json().catch(() => fallback));
}

export const ask = async (path, options) => (await request(path, options)).json();
export const NO_ANSWER = "No answer from the server.";
export const sentenceOf = (error) => (error instanceof Refusal ? error.message : NO_ANSWER);

// What changes seldom is kept apart, so that a round draws only the header again.
export const server = store({ pool: "", edition: "", identity: false, writable: false, issuer: null });
export const health = store({ trueAt: null, heardAt: performance.now(), trouble: "" });
export const clock = store({ now: Date.now() / 1000 }); // The server's, in seconds.
let skew = 0;

const sources = new Set();

class Source {
  #path; #tell; #pace; #dropped = new AbortController(); #reading = null; #edition = ""; #dueAt = 0;

  constructor(path, pace, tell) {
    [this.#path, this.#pace, this.#tell] = [path, pace, tell];
  }

  drop() {
    sources.delete(this);
    this.#dropped.abort();
  }

  async refresh() {
    if (this.#pace) return void (performance.now() >= this.#dueAt && this.#read().catch(() => {}));
    await this.#reading?.catch(() => {});
    await this.#read();
  }

  #read() {
    const { edition } = server.value;
    if (!this.#reading && edition && edition !== this.#edition && !this.#dropped.signal.aborted) {
      this.#reading = this.#fetch(edition).finally(() => (this.#reading = null));
    }
    return this.#reading ?? Promise.resolve();
  }

  async #fetch(edition) {
    const began = performance.now(), limits = this.#pace ? [] : [AbortSignal.timeout(READ_TIMEOUT_MS)];
    const signal = AbortSignal.any([this.#dropped.signal, ...limits]);
    try {
      const data = await ask(this.#path, { signal, headers: { "Rackfit-Edition": edition } });
      this.#tell(() => ({ data, edition, path: this.#path }));
    } catch (error) {
      if (this.#dropped.signal.aborted) return;
      const lasts = error.status < 500;
      this.#tell((before) => (lasts || !before.data ? { error, path: this.#path } : before));
      if (!lasts) throw error;
    }
    this.#edition = edition;
    this.#dueAt = this.#pace === "once" ? Infinity : performance.now() + 3 * (performance.now() - began);
  }
}

// What is slow to make has a `pace`: "leisurely", or "once". No round waits for it.
export function useData(route, query, pace) {
  const path = route && withQuery(route, query), [state, setState] = useState({});
  useEffect(() => {
    if (!path) return setState({});
    const source = new Source(path, pace, setState);
    sources.add(source);
    source.refresh().catch(() => {}); // The next round tries again, and tells of a failure.
    return () => source.drop();
  }, [path, pace]);
  return { ...state, busy: Boolean(path) && state.path !== path };
}

async function round() {
  const began = performance.now();
  const { now, age, warning, ...told } = await ask("data/pulse", { signal: AbortSignal.timeout(PULSE_TIMEOUT_MS) });
  skew = now - Date.now() / 1000;
  server.set(told);
  if (told.edition) {
    await Promise.all([...sources].map((source) => source.refresh()));
    health.set({ trueAt: began - 1000 * age });
  }
  health.set({ heardAt: performance.now(), trouble: warning });
}

export let hurry = () => {};

export async function keepUp() {
  document.addEventListener("visibilitychange", () => hurry());
  setInterval(() => document.hidden || clock.set({ now: Date.now() / 1000 + skew }), 1000);
  for (;;) {
    const hurried = new Promise((resolve) => (hurry = resolve));
    if (!document.hidden) await round().catch((error) => health.set({ trouble: sentenceOf(error) }));
    await Promise.race([hurried, new Promise((resolve) => setTimeout(resolve, ROUND_MS))]);
  }
}
