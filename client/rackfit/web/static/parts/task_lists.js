// Tasks as tables: those that wait or run, and those that have ended.

import { address, change } from "../address.js";
import { html } from "../html.js";
import { useData } from "../live.js";
import { asks, exit, length, moment, number } from "../words.js";
import { Choice, Field, linksTo, linkTo, Loaded, Name, Pager, Section, Since, startIn, State, Table, Turner } from "./basics.js";

const SHOWN_NODES = 3;

export const elementsText = (counts) => Object.entries(counts).map(([state, count]) => `${number(count)} ${state.toLowerCase()}`).sort().join(", ");

export function nodesOf({ nodes, card_indexes: cards }, most = SHOWN_NODES) {
  const names = [...new Set(nodes)];
  return nodes.length > 0 && [linksTo("nodes", names.slice(0, most), names.length), nodes.length === 1 && cards[0].length > 0 && ` gpu ${cards[0]}`];
}

const reasonOf = (task) => (task.reason || task.message) && html`${task.reason} <small>${task.message}</small>`;
const isArray = (task) => Object.keys(task.elements).length > 0;

function whereOrWhy(task) {
  if (isArray(task)) return [`An array: ${elementsText(task.elements)}. `, task.reason];
  return task.nodes.length ? [nodesOf(task), " ", task.reason] : reasonOf(task);
}

const OWNERS = [
  ["User", "name", (task) => linkTo("users", task.user)],
  ["Account", "name", (task) => linkTo("accounts", task.account)],
];
const QOS = ["QoS", "name", (task) => task.qos && html`<${Name} of=${task.qos} />`];
const STATE = ["State", "short", (task) => html`<${State} of=${task.state} />`];
const LIVE = [
  ["Task", "name title", (task) => linkTo("tasks", task.task)],
  STATE,
  ["Place", "short", (task) => task.position && number(task.position)],
  ["For", "short", (task) => !task.ended_at && task.queued_at && html`<${Since} when=${task.placed_at ?? task.queued_at} />`],
  ...OWNERS,
  QOS,
  ["Asks", "words", asks],
  ["Where or why", "prose", whereOrWhy],
];
export const OUTCOME = [
  STATE,
  ["Waited", "short", (task) => task.wait_seconds !== null && length(task.wait_seconds)],
  ["Ran", "short", (task) => task.run_seconds !== null && length(task.run_seconds)],
  ["Ended", "words", (task) => task.ended_at && moment(task.ended_at)],
  ["Exit", "short", exit],
  ["Where", "name", nodesOf],
];
export const WHY = ["Why", "prose", reasonOf];
const ENDED = [
  ["Task", "name title", (task) => [linkTo("tasks", task.task), task.attempt > 1 && html` <small>#${task.attempt}</small>`]],
  ...OUTCOME,
  ...OWNERS,
];

const without = (columns, ...headings) => columns.filter(([heading]) => !headings.includes(heading));

// `fixed` is the filter that the page itself stands for. The others come from the address.
export function LiveTasks({ title = "Tasks", fixed = {}, size = 50 }) {
  const { query } = address.use(), { search, user, account, only } = query, resets = ["start"];
  const filter = { search, user, account, only, ...fixed };
  const tasks = useData("api/v1/tasks", { ...filter, fold: !fixed.node, limit: size, cursor: startIn(query, "start") });
  const tools = html`
    <${Field} id="task-search" param="search" resets=${resets} label="Search tasks" hint="Name, user or QoS ( / )" aria-keyshortcuts="/" />
    ${!fixed.user && html`<${Field} param="user" resets=${resets} label="Only this user" class="narrow" />`}
    ${!fixed.node && html`<${Choice} param="only" resets=${resets} label="Which tasks" value=${only}
      options=${[["", "Waiting and on nodes"], ["waiting", "Waiting"], ["placed", "On nodes"]]} />`}
    ${account && !fixed.account && html`<button onClick=${() => change({ account: "" })}>In <${Name} of=${account} />: show all</button>`}`;
  const isFiltered = Object.keys(filter).some((key) => query[key] && !fixed[key]);
  return html`<${Section} id="queue" title=${title} tools=${tools} busy=${tasks.busy}>
    <${Loaded} from=${tasks}>${({ items, total }) => html`
      ${items.length > 0 && html`<${Table} id="tasks" columns=${without(LIVE, fixed.user && "User")} rows=${items} keyOf=${(task) => task.task} />`}
      <${Pager} key="pager" param="start" total=${total} size=${size} none=${isFiltered ? "No task matches." : "No task waits or runs."} />`}
    <//>
  <//>`;
}

const ENDS = ["finished", "failed", "cancelled", "timeout", "preempted", "requeued"];

export function EndedTasks({ fixed = {}, size = 25 }) {
  const { query } = address.use(), { named, user, state, before } = query, resets = ["before"];
  const task = named && (/[*?[]/.test(named) ? named : `*${named}*`);
  const ended = useData("api/v1/history", { task, user, state, ...fixed, limit: size, cursor: before });
  const tools = html`
    <${Field} param="named" resets=${resets} label="Search ended tasks" hint="Part of a name" />
    ${!Object.keys(fixed).length && html`<${Field} param="user" resets=${resets} label="Only this user" class="narrow" />`}
    <${Choice} param="state" resets=${resets} label="How they ended" value=${state} options=${[["", "Any end"], ...ENDS.map((end) => [end, end])]} />`;
  const text = ({ items, next }) => (items.length ? "Newest first" : next === null ? "No task that has ended matches." : "None in this part of the history.");
  return html`<${Section} id="ended" title="Ended" tools=${tools} busy=${ended.busy}>
    <${Loaded} from=${ended}>${(page) => html`
      ${page.items.length > 0 && html`<${Table} id="ended-tasks" columns=${without(ENDED, fixed.user && "User")} rows=${page.items}
        keyOf=${(each) => `${each.ended_at} ${each.attempt} ${each.task}`} />`}
      <${Turner} key="pager" text=${text(page)} choices=${{ Newest: before ? "" : null, Older: page.next }} onTurn=${(to) => change({ before: to })} />`}
    <//>
  <//>`;
}
