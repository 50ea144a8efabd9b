// Why a task waits, when it may start, and what would start it now.

import { segment } from "../address.js";
import { html, useState } from "../html.js";
import { server, useData } from "../live.js";
import { counted, listed, moment, number } from "../words.js";
import { linksTo, linkTo, Loaded, Name, Note, Section } from "./basics.js";

const amount = (value) => (value === null ? "unlimited" : number(value, 3));
const poolPart = (edition) => edition.split("-")[0];
const tasksOf = (each) => linksTo("tasks", each.tasks, each.task_count);
const List = ({ id, title, children }) => html`<h3>${title}</h3><ul id=${id} data-rows>${children}</ul>`;

const Limit = ({ use, id }) => html`
  <${List} id=${id} title=${html`Limit ${use.limit} of ${use.account ? ["the account ", linkTo("accounts", use.account)] : html`the QoS <${Name} of=${use.qos} />`}`}>
    <li>${use.asked !== null && `It asks for ${amount(use.asked)}, and `}${amount(use.used)} of ${amount(use.allowed)} ${use.unit} are used.</li>
    ${use.holders.map((each) => html`<li>${each.user ? [linkTo("users", each.user), " holds"] : "Tasks of no user hold"} ${amount(each.amount)}: ${tasksOf(each)}</li>`)}
  <//>`;

const Sharing = ({ guarantee, borrowers }) => html`
  <${List} id="sharing" title="Guarantees">
    ${guarantee && html`<li>${linkTo("accounts", guarantee.account)} is guaranteed ${guarantee.resource}=${guarantee.guaranteed}, and would hold ${guarantee.needed} with this task.</li>`}
    ${borrowers.map((each) => html`<li>
      ${each.account ? [linkTo("accounts", each.account), " borrows"] : "Tasks of no account borrow"} ${each.cards ? `${amount(each.cards)} gpu` : `${amount(each.cpus)} cpu`}: ${tasksOf(each)}
    </li>`)}
  <//>`;

const Obstacles = ({ task, told }) => html`
  ${told.task !== task && html`<p>The first of its elements that waits is ${linkTo("tasks", told.task)}: <b>${told.reason}</b> ${told.sentence}</p>`}
  ${told.expected_start && html`<p>Room is kept for it, and time limits free that by ${moment(told.expected_start)}.</p>`}
  ${told.limits.map((use, index) => html`<${Limit} use=${use} id="limit-${index}" />`)}
  ${(told.guarantee || told.borrowers.length > 0) && html`<${Sharing} ...${told} />`}
  ${told.nodes.length > 0 && html`<${List} id="ruled-out" title="The nodes, each under the first thing that rules it out">
    ${told.nodes.map((group) => html`<li><b>${counted(group.count, "node")}</b>, ${group.count > 1 ? "each of which" : "which"} ${group.text}: ${linksTo("nodes", group.nodes, group.count)}</li>`)}
  <//>`}
  ${told.ahead.length > 0 && html`<${List} id="ahead" title="Ahead of it: ${number(told.ahead_count)}">
    ${told.ahead.map((each) => html`<li key=${each.task}>
      ${linkTo("tasks", each.task)} <small><${Name} of=${each.user} /></small> ${each.reason}${each.expected_start && `, with room kept from ${moment(each.expected_start)}`}
    </li>`)}
  <//>`}`;

const Fixes = ({ told }) => html`
  <p id="estimate"><b>Estimated start:</b> ${told.estimated_start
    ? `${moment(told.estimated_start)}, if tasks run to their time limits and no others come.`
    : "not known. What it waits for has no time limit, or takes a person."}</p>
  ${told.fixes?.length > 0 && html`
    <p>Any one of these places it now, as a trial on a copy of the pool showed:</p>
    <ul class="fixes">${told.fixes.map((fix) => html`<li>
      <b>${fix.text}</b> (on ${listed([...new Set(fix.nodes)].slice(0, 5), new Set(fix.nodes).size)}${fix.preempts.length > 0 && `, preempting ${listed(fix.preempts.slice(0, 5), fix.preempts.length)}`})
    </li>`)}</ul>
    ${told.fixes.some((fix) => fix.steps.some((step) => step.target === "task")) && html`<${Note}>To change a task, cancel it and send it under a new name.<//>`}`}
  ${told.fixes?.length === 0 && told.search_complete && html`<p>No change that was tried, to the task or to its quota, places it now.</p>`}
  ${!told.search_complete && html`<${Note}>The pool is too large to try every change, so there may be others.<//>`}`;

// Trials copy the pool, so in a large one they wait to be asked for. Old ones say that they are.
function Outlook({ path, quick }) {
  const [tries, setTries] = useState(0), { edition } = server.use();
  const found = useData((quick || tries) && path, { fixes: true, tries }, quick ? "leisurely" : "once");
  const isOld = found.data && poolPart(found.edition) !== poolPart(edition);
  const tools = quick === false && html`<button aria-disabled=${found.busy} onClick=${() => found.busy || setTries(tries + 1)}>
    ${tries ? "Try again" : "Find what would start it"}
  </button>`;
  return html`<${Section} id="outlook" title="What would start it" tools=${tools}>
    ${found.busy && !found.data ? html`<${Note}>Trying changes on a copy of the pool…<//>` : (quick || tries > 0) && html`
      <${Loaded} from=${found}>${(told) => html`
        <div class=${isOld ? "old" : ""}><${Fixes} told=${told} /></div>
        <p class=${isOld ? "caution" : "quiet"}>Tried at ${moment(told.time)}.${isOld && " The pool has changed since."}</p>`}
      <//>`}
    ${quick === false && !tries && html`<${Note}>The estimate and the trials copy the pool, which takes a while in one so large.<//>`}
  <//>`;
}

export function Why({ task, quick }) {
  const path = `api/v1/tasks/${segment(task)}/why`, why = useData(path);
  return html`<div class="columns even">
    <${Section} id="why" title="What is in its way"><${Loaded} from=${why}>${(told) => html`<${Obstacles} task=${task} told=${told} />`}<//><//>
    <${Outlook} path=${path} quick=${quick} />
  </div>`;
}
