// The console: the header, which stays in view, and the page that the address names.

import { address } from "./address.js";
import { html } from "./html.js";
import { clock, health, keepUp, NO_ANSWER, server } from "./live.js";
import { FleetPage, NodePage } from "./pages/fleet.js";
import { OverviewPage } from "./pages/overview.js";
import { TaskPage } from "./pages/task.js";
import { AccountPage, TeamsPage } from "./pages/teams.js";
import { MyPage, UserPage } from "./pages/user.js";
import { Heading } from "./parts/basics.js";
import { Account } from "./parts/sign_in.js";
import { EndedTasks, LiveTasks } from "./parts/task_lists.js";
import { session } from "./session.js";
import { length } from "./words.js";

const FRESH_S = 4;
const PAGES = {
  "": ["Overview", OverviewPage],
  tasks: ["Tasks", () => html`<${Heading} kind="Tasks" /><${LiveTasks} title="Waiting and on nodes" />`],
  history: ["History", () => html`<${Heading} kind="History" /><${EndedTasks} size=${50} />`],
  fleet: ["Fleet", FleetPage],
  accounts: ["Teams", TeamsPage],
  me: ["My tasks", MyPage],
};
const NAMED = { tasks: TaskPage, nodes: NodePage, accounts: AccountPage, users: UserPage };

// The age stands outside the status, so that a screen reader is not told of it every second.
function Status() {
  clock.use();
  const { trueAt, heardAt, trouble } = health.use(), since = (at) => (performance.now() - at) / 1000;
  const fault = trouble || (since(heardAt) > FRESH_S && NO_ANSWER), isOld = trueAt !== null && (fault || since(trueAt) > FRESH_S);
  return html`<p id="status" class=${fault ? "fault" : isOld ? "late" : ""}>
    <span role="status">${fault || (trueAt === null ? "Reading the pool…" : isOld ? "The pool is busy." : "Live")}</span>
    ${isOld && ` What you see is ${length(Math.ceil(since(trueAt)))} old.`}
  </p>`;
}

function Header() {
  const { kind, name } = address.use(), { pool } = server.use(), { user } = session.use();
  const current = kind === "users" && name === user ? "me" : name ? null : kind;
  return html`<header>
    <a class="brand" href="./"><img src="static/icon.svg" alt="" /> rackfit <span class="quiet">${pool && `/ ${pool}`}</span></a>
    <nav>${Object.entries(PAGES).map(([path, [label]]) => html`<a href=${path || "./"} aria-current=${path === current ? "page" : null}>${label}</a>`)}</nav>
    <${Status} />
    <${Account} />
  </header>`;
}

function Console() {
  const { kind, name } = address.use(), Page = name ? NAMED[kind] : PAGES[kind][1];
  return html`<${Header} /><main><${Page} key=${`${kind}/${name}`} name=${name} /></main>`;
}

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || document.querySelector("dialog[open]") || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape") document.querySelector("[data-escape]")?.click();
  const search = event.key === "/" && (document.getElementById("task-search") ?? document.querySelector("[type=search]"));
  if (search) {
    event.preventDefault();
    search.focus();
  }
});

keepUp();
preact.render(html`<${Console} />`, document.getElementById("console"));
