// Who is signed in. The token stays in this browser, and goes only with what the placer judges.

import { ROOT } from "./address.js";
import { store } from "./html.js";
import { ask, clock, request } from "./live.js";

const KEY = `rackfit ${ROOT.pathname}`;
const NOBODY = { user: "", roles: [], token: "", refresh_token: "", renew_at: 0 };

function stored() {
  try {
    return { ...NOBODY, ...JSON.parse(localStorage.getItem(KEY)) };
  } catch {
    return NOBODY;
  }
}

export const session = store(stored());
addEventListener("storage", () => session.set(stored()));

export function remember(changes) {
  session.set(changes);
  try {
    localStorage.setItem(KEY, JSON.stringify(session.value));
  } catch {
    // With storage off, it lasts until the page is closed.
  }
}

export const signOut = () => remember(NOBODY);
const bearer = (token) => (token ? { Authorization: `Bearer ${token}` } : {});
export const post = (path, body) => ask(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export async function signIn(granted) {
  const { user, roles } = await ask("api/v1/whoami", { headers: bearer(granted.token) });
  remember({ ...NOBODY, ...granted, user, roles });
}

// An issuer may take a refresh token only once, so two tabs must not both send it.
const alone = (work) => (navigator.locks ? navigator.locks.request(KEY, work) : work());

async function renewIfDue() {
  const { refresh_token, renew_at } = stored();
  if (refresh_token && renew_at <= clock.value.now) remember(await post("data/token", { refresh_token }));
}

export async function requestAsUser(path, options) {
  await alone(renewIfDue).catch(() => {}); // The old token may still be good, and the pool says if not.
  try {
    return await request(path, { ...options, headers: bearer(session.value.token) });
  } catch (error) {
    if (error.status === 401) signOut();
    throw error;
  }
}
