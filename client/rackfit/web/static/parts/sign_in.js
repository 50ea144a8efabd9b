// Signing in, at the issuer or with a token.

import { html, store, useEffect, useState } from "../html.js";
import { sentenceOf, server } from "../live.js";
import { post, session, signIn, signOut } from "../session.js";
import { Dialog, Name, Note } from "./basics.js";

const SLOW_DOWN_S = 5;
const signing = store({ open: false });

export const SignInButton = ({ children }) => html`<button onClick=${() => signing.set({ open: true })}>${children}</button>`;

export function Account() {
  const { identity } = server.use(), { token, user } = session.use(), { open } = signing.use();
  return identity && html`<div class="account">
    ${token && html`<${Name} of=${user} />`}
    <button key="button" onClick=${token ? signOut : () => signing.set({ open: true })}>${token ? "Sign out" : "Sign in"}</button>
    ${open && html`<${Dialog} title="Sign in" onClose=${() => signing.set({ open: false })}>${(shut) => html`<${Ways} shut=${shut} />`}<//>`}
  </div>`;
}

async function awaitGrant({ device_code, interval, expires_in }, isWanted) {
  const giveUpAt = Date.now() + 1000 * expires_in;
  for (let pause = Math.max(interval, 0.5); Date.now() < giveUpAt;) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * pause));
    if (!isWanted()) return null;
    // An issuer that is away for a moment is asked again.
    const answer = await post("data/token", { device_code }).catch((error) => (error.status < 500 ? Promise.reject(error) : { wait: "slow_down" }));
    if (!answer.wait) return answer;
    if (answer.wait === "slow_down") pause += SLOW_DOWN_S;
  }
  return null;
}

function Ways({ shut }) {
  const { issuer } = server.use(), [invitation, setInvitation] = useState(null), [trouble, setTrouble] = useState("");
  const fail = (error) => (setTrouble(sentenceOf(error)), setInvitation(null));
  useEffect(() => {
    let isWanted = Boolean(invitation);
    const finish = (granted) => (granted ? signIn(granted).then(shut) : isWanted && (setTrouble("The code ran out. Try again."), setInvitation(null)));
    if (invitation) awaitGrant(invitation, () => isWanted).then(finish).catch(fail);
    return () => (isWanted = false);
  }, [invitation]);
  const withToken = (event) => {
    event.preventDefault();
    const token = event.target.token.value.trim().replace(/^bearer +/i, "");
    if (/^[!-~]+$/.test(token)) signIn({ token }).then(shut, fail);
    else setTrouble("A token is one word, as rackfit token prints it.");
  };
  return html`
    ${issuer && (invitation
      ? html`<p><a href=${invitation.verification_uri} target="_blank" rel="noreferrer">Open the issuer's page</a>, and give the code <b>${invitation.user_code}</b>. This waits until you have agreed.</p>`
      : html`<p><button class="main" onClick=${() => (setTrouble(""), post("data/invitation").then(setInvitation, fail))}>Sign in at ${new URL(issuer).host}</button></p>`)}
    <form onSubmit=${withToken}>
      <label>${issuer ? "Or paste a token" : "Paste a token"}<input name="token" type="password" autocomplete="off" required /></label>
      <${Note}>An operator makes one with <code>rackfit token</code>. It is kept in this browser until you sign out.<//>
      <p class="trouble" role="alert">${trouble}</p>
      <div class="buttons"><button type="button" onClick=${shut}>Close</button><button class="main">Use this token</button></div>
    </form>`;
}
