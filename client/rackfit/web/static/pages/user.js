// One user's tasks, ended ones too, and the way to one's own.

import { go, segment } from "../address.js";
import { html, useEffect } from "../html.js";
import { server, useData } from "../live.js";
import { Heading, Section } from "../parts/basics.js";
import { SignInButton } from "../parts/sign_in.js";
import { EndedTasks, LiveTasks } from "../parts/task_lists.js";
import { Trends } from "../parts/trends.js";
import { remember, session, signOut } from "../session.js";
import { AccountTable } from "./teams.js";

export function UserPage({ name }) {
  const { user, token } = session.use(), accounts = useData("api/v1/accounts", { user: name }).data?.items ?? [];
  return html`
    <${Heading} kind="User" name=${name}>
      ${user === name && !token && html`<button onClick=${() => (signOut(), go("me"))}>This is not me</button>`}
    <//>
    <${LiveTasks} title="Waiting and on nodes" fixed=${{ user: name }} size=${25} />
    <${EndedTasks} fixed=${{ user: name }} />
    ${accounts.length > 0 && html`<${Section} id="tree" title="Accounts"><${AccountTable} accounts=${accounts} top=${Infinity} /><//>`}
    <${Trends} user=${name} />`;
}

// With identity off nobody signs in, so the page takes the user's word.
export function MyPage() {
  const { user } = session.use(), { identity } = server.use();
  useEffect(() => void (user && go(`users/${segment(user)}`, { replace: true })), [user]);
  const onSubmit = (event) => {
    event.preventDefault();
    remember({ user: event.target.user.value.trim() });
  };
  return html`
    <${Heading} kind="My tasks" />
    <${Section} id="who" title="Who are you?">
      ${identity && html`<p><${SignInButton}>Sign in<//></p>`}
      <form onSubmit=${onSubmit}>
        <label>${identity ? "Or only look, as this user" : "The user's name on your tasks"}<input name="user" autocapitalize="off" required /></label>
        <p><button class="main">Show my tasks</button></p>
      </form>
    <//>`;
}
