// One task: how it stands, why it waits, each attempt, its output, and the tasks that it is tied to.

import { address, close, segment } from "../address.js";
import { html } from "../html.js";
import { clock, useData } from "../live.js";
import { Actions } from "../parts/actions.js";
import { Facts, Heading, Legend, linksTo, linkTo, Loaded, Meter, Name, Note, Pager, Section, Since, startIn, State, Table } from "../parts/basics.js";
import { Output } from "../parts/output.js";
import { elementsText, nodesOf, OUTCOME, WHY } from "../parts/task_lists.js";
import { Why } from "../parts/why.js";
import { session } from "../session.js";
import { asks, exit, length, moment, number, secondsOf, size } from "../words.js";

const ELEMENTS = 50;
const ENDS = { FINISHED: "free", REQUEUED: "idle", CANCELLED: "idle", FAILED: "broken", TIMEOUT: "broken", PREEMPTED: "broken" };
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

const Summary = ({ task }) => html`<${Section} id="summary" title=${html`<${State} of=${task.state} /> ${task.reason}`}>
  ${task.message && html`<p>${task.message}</p>`}
  <${Facts} of=${{
    User: linkTo("users", task.user),
    Account: linkTo("accounts", task.account),
    QoS: task.qos && html`<${Name} of=${task.qos} />`,
    Asks: asks(task),
    "Place in the queue": task.position && number(task.position),
    [task.placed_at ? "On nodes for" : "Waiting for"]: !task.ended_at && (task.placed_at || (task.state === "QUEUED" && task.queued_at))
      && html`<${Since} when=${task.placed_at ?? task.queued_at} />`,
    Nodes: nodesOf(task, 20),
    Address: task.address,
    "Time limit": task.time_limit_seconds && length(task.time_limit_seconds),
    Exit: exit(task) && exit(task) + (task.members > 1 ? `, of member ${task.exit_member} on ${task.exit_node}` : ""),
    "Peak memory": task.peak_memory_bytes && size(task.peak_memory_bytes),
    "CPU time": task.cpu_seconds && length(task.cpu_seconds),
    "Element of": linkTo("tasks", task.array),
    Image: task.image,
    Command: task.command.length > 0 && html`<code>${task.command.map(quoted).join(" ")}</code>`,
  }} />
  ${!task.remembered && html`<${Note}>The pool has forgotten this task, so this is from the history.<//>`}
<//>`;

function Timeline({ attempts }) {
  const { now } = clock.use();
  const spans = attempts.map((each) => {
    const end = each.ended_at ? secondsOf(each.ended_at) : now, placed = each.placed_at ? secondsOf(each.placed_at) : end;
    const queued = each.queued_at ? secondsOf(each.queued_at) : placed;
    const lasting = each.ended_at ? {} : { wait_seconds: Math.floor(placed - queued), run_seconds: each.placed_at && Math.floor(end - placed) };
    return { ...each, ...lasting, queued, placed, end };
  });
  const first = spans[0].queued, whole = spans.at(-1).end - first || 1;
  const bar = ({ queued, placed, end, state }) => html`<${Meter} parts=${[
    ["gap", (queued - first) / whole], ["waited", (placed - queued) / whole], [ENDS[state] ?? "used", (end - placed) / whole],
  ]} />`;
  const columns = [["Attempt", "short title", (each) => `#${each.attempt}`], [`From ${moment(first)}`, "timeline", bar], ...OUTCOME, WHY];
  return html`<${Section} id="attempts" title="Attempts">
    <${Table} id="timeline" columns=${columns} rows=${spans} keyOf=${(each) => each.attempt} />
    <${Legend} of=${{ waited: "waiting", used: "on nodes", free: "finished", broken: "failed or stopped", idle: "cancelled or queued again" }} />
  <//>`;
}

function Elements({ task }) {
  const cursor = startIn(address.use().query, "start");
  const found = useData(task.remembered && `api/v1/tasks/${segment(task.task)}/elements`, { limit: ELEMENTS, cursor });
  const columns = [["Element", "name title", (each) => linkTo("tasks", each.task)], ...OUTCOME, WHY];
  const tools = html`<a class="button" href="history?${new URLSearchParams({ named: `${task.task}_*` })}">Those that have ended</a>`;
  return html`<${Section} id="array" title="Elements: ${elementsText(task.elements)}" tools=${tools} busy=${found.busy}>
    ${task.remembered && html`<${Loaded} from=${found}>${({ items, total }) => html`
      <${Table} id="elements" columns=${columns} rows=${items} keyOf=${(each) => each.task} />
      <${Pager} param="start" total=${total} size=${ELEMENTS} none="The pool has forgotten them." />`}<//>`}
  <//>`;
}

const PREREQUISITES = [
  ["Waits for", "name title", (each) => linkTo("tasks", each.task)],
  ["Until it has", "short", (each) => each.on],
  ["Its state", "short", (each) => html`<${State} of=${each.state} />`],
  ["Met", "prose", (each) => (each.met ? "yes" : each.met === null ? "not yet" : "never, since it ended otherwise")],
];

const Ties = ({ after, dependants }) => html`<${Section} id="dependencies" title="Dependencies">
  ${after.length > 0 && html`<${Table} id="after" columns=${PREREQUISITES} rows=${after} keyOf=${(each) => `${each.on} ${each.task}`} />`}
  ${dependants.length > 0 && html`<p>These wait for it: ${linksTo("tasks", dependants)}</p>`}
<//>`;

function Story({ task, quick }) {
  const isArray = Object.keys(task.elements).length > 0, attempts = [...task.earlier_attempts, task];
  const started = attempts.filter((each) => each.nodes.length && each.state !== "PLACED" && each.reason !== "NotStarted");
  return html`
    <${Summary} task=${task} />
    ${(task.state === "QUEUED" || task.elements.QUEUED > 0) && html`<${Why} task=${task.task} quick=${quick} />`}
    ${(task.after.length > 0 || task.dependants.length > 0) && html`<${Ties} ...${task} />`}
    ${isArray ? html`<${Elements} task=${task} />` : (task.queued_at || task.placed_at) && html`<${Timeline} attempts=${attempts} />`}
    ${started.length > 0 && html`<${Output} task=${task.task} attempts=${started} />`}`;
}

export function TaskPage({ name }) {
  const { user, roles } = session.use(), story = useData(`api/v1/tasks/${segment(name)}`);
  const choices = useData("data/choices", { task: name, user, role: roles }).data;
  return html`
    <${Heading} kind="Task" name=${name}>
      <${Actions} task=${name} allowed=${choices?.actions ?? []} />
      <button data-escape onClick=${() => close("tasks")}>Back</button>
    <//>
    <${Loaded} from=${story}>${(task) => html`<${Story} task=${task} quick=${choices?.quick} />`}<//>`;
}
