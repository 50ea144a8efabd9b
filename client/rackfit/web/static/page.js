// Users' text reaches the page only as text nodes, never as markup.

import { FleetMap, modelsOf } from "./map.js";

const $ = (id) => document.getElementById(id);
const number = (value, places = 1) => value.toLocaleString("en", { maximumFractionDigits: places });
const sum = (values) => values.reduce((total, each) => total + each, 0);
const GIB = 2 ** 30;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Only a change is written, so that a selection stays and a screen reader is not told twice.
function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

function setChildren(target, children) {
  const same = (child, index) => child.isEqualNode(target.children[index]);
  if (children.length !== target.children.length || !children.every(same)) {
    target.replaceChildren(...children);
  }
}

function duration(seconds) {
  const [unit, name] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([s]) => seconds >= 2 * s) ?? [1, "s"];
  return `${Math.floor(seconds / unit)}${name}`;
}

// Asking again drops the answer to the question before, which could otherwise come later.
const asking = new Map();
async function get(route, query = {}) {
  asking.get(route)?.abort();
  asking.set(route, new AbortController());
  const { signal } = asking.get(route);
  const response = await fetch(`data/${route}?${new URLSearchParams(query)}`, { signal });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function report(error) {
  if (error.name === "AbortError") return;
  showStatus(error instanceof TypeError ? "No answer from the server. Trying again." : error.message);
}

function showStatus(trouble) {
  setText($("status"), trouble || "Live");
  $("status").classList.toggle("trouble", Boolean(trouble));
}

async function showOverview() {
  const { pool, warning, fleet, waiting, on_nodes, quotas } = await get("overview");
  document.title = `${pool} - rackfit`;
  setText($("pool"), `/ ${pool}`);
  const tile = (name, value, of) => element(
    "div", {}, element("dt", {}, name),
    element("dd", {}, number(value), " ", element("small", {}, of === undefined ? "" : `of ${number(of)}`)),
  );
  setChildren($("totals"), [
    tile("Nodes ready", fleet.nodes.ready ?? 0, sum(Object.values(fleet.nodes))),
    tile("Cards in use", sum(Object.values(fleet.card_milli_used)) / 1000, sum(Object.values(fleet.cards))),
    tile("CPUs in use", fleet.milli_cpu_used / 1000, fleet.milli_cpu / 1000),
    tile("GiB in use", Math.round(fleet.memory_used / GIB), Math.round(fleet.memory / GIB)),
    tile("Tasks on nodes", on_nodes),
    tile("Tasks waiting", waiting),
  ]);
  const rows = quotas.map(({ qos, limit, value, use, fraction }) => element(
    "li", { className: fraction >= 1 ? "full" : "" },
    element("span", {}, element("b", {}, qos), ` ${limit} ${value}`),
    element("span", {}, use),
    element("progress", { value: Math.min(fraction, 1), ariaLabel: `${qos} ${limit} ${value}` }),
  ));
  setChildren($("quotas"), rows.length ? rows : [element("li", { className: "empty" }, "No QoS limits what a group or a user holds.")]);
  return warning;
}

function describeNode(node, count) {
  if (!node) {
    if (count) return "Point at a node, or choose one with the arrow keys.";
    return $("node-search").value ? "No node matches." : "No nodes yet: see rackfit import, or rackfit agent.";
  }
  const healthy = node.cards.filter((used) => used !== null);
  const cards = `${number(sum(healthy) / 1000, 3)} of ${healthy.length} ${modelsOf(node) || "cards"}`;
  return `${node.name}: ${[
    node.state,
    `${number(node.tasks)} ${node.tasks === 1 ? "task" : "tasks"}`,
    ...(node.cards.length ? [cards] : []),
    `${number(node.cpuUsed / 1000)} of ${number(node.cpu / 1000)} CPUs`,
    `${number(node.memoryUsed / GIB)} of ${number(node.memory / GIB)} GiB`,
  ].join(", ")}`;
}

const map = new FleetMap($("map"), {
  onChoose: (node, count) => setText($("node"), describeNode(node, count)),
  onOpen: (node) => select({ node: node.name }),
});

async function showNodes() {
  const rows = await get("nodes", { search: $("node-search").value });
  map.show(rows.map(([name, state, cpu, cpuUsed, memory, memoryUsed, models, cards, tasks]) => (
    { name, state, cpu, cpuUsed, memory, memoryUsed, models, cards, tasks }
  )));
}

const selection = { node: "", start: 0 };
const rowOfTask = new Map();

function select(change) {
  Object.assign(selection, { start: 0 }, change);
  $("on-node").hidden = !selection.node;
  setText($("on-node"), `On ${selection.node}: show all`);
  showTasks().catch(report);
}

// A task keeps its row from one update to the next, and so keeps the keyboard's focus.
function rowFor(task) {
  if (!rowOfTask.has(task.task)) {
    const cells = Array.from({ length: 8 }, () => element("td", {}));
    cells[1].append(element("button", { title: task.task, onclick: () => openWhy(task.task) }, task.task));
    cells[7].append(element("span", {}), element("small", {}));
    rowOfTask.set(task.task, element("tr", {}, ...cells));
  }
  const row = rowOfTask.get(task.task), [place, , user, qos, state, since, asks, why] = row.cells;
  setText(place, task.position ? number(task.position) : "");
  setText(user, task.user);
  setText(qos, task.qos);
  setText(state, (state.className = task.state));
  setText(since, duration(task.seconds));
  setText(asks, task.asks);
  setText(why.firstChild, [task.where, task.reason].filter(Boolean).join(" "));
  setText(why.lastChild, ` ${task.message}`);
  return row;
}

async function showTasks() {
  const query = { ...selection, search: $("task-search").value, only: $("only").value };
  const { rows, matches, size } = await get("tasks", query), { start } = query;
  if (start && start >= matches) return select({ start: Math.max(Math.ceil(matches / size) - 1, 0) * size });
  const body = $("tasks"), focused = document.activeElement, wanted = rows.map(rowFor);
  for (const [name, row] of rowOfTask) {
    if (!wanted.includes(row)) {
      rowOfTask.delete(name);
      row.remove();
    }
  }
  wanted.forEach((row, index) => body.rows[index] === row || body.insertBefore(row, body.rows[index] ?? null));
  if (focused !== document.activeElement) (focused.isConnected ? focused : $("task-search")).focus({ preventScroll: true });
  setText($("count"), matches ? `${number(start + 1)} to ${number(start + rows.length)} of ${number(matches)}` : "No tasks");
  for (const [id, to] of [["previous", start - size], ["next", start + size]]) {
    const possible = to >= 0 && to < matches;
    Object.assign($(id), { ariaDisabled: String(!possible), onclick: () => possible && select({ start: to }) });
  }
}

let explained = null;

function openWhy(task) {
  explained = { task };
  setText($("why-title"), task);
  setText($("why-text"), "");
  $("find-fixes").hidden = true;
  $("why").showModal();
  showWhy().catch(report);
}

async function showWhy() {
  if (!$("why").open) return;
  const about = explained, news = await get("why", about);
  if (!news) return;
  about.gist = news.gist;
  asking.get("fixes")?.abort();
  setText($("why-text"), news.text);
  $("find-fixes").hidden = !news.waits || news.quick;
  if (news.waits && news.quick) showFixes().catch(report);
}

async function showFixes() {
  const about = explained, button = $("find-fixes");
  Object.assign(button, { ariaDisabled: "true", textContent: "Trying changes on a copy…" });
  try {
    const { text } = await get("fixes", { task: about.task });
    if (about === explained) setText($("why-text"), text);
  } finally {
    Object.assign(button, { ariaDisabled: "false", textContent: "Find what would start it" });
  }
}

$("node-search").oninput = () => showNodes().catch(report);
$("task-search").oninput = $("only").onchange = () => select({});
$("on-node").onclick = () => {
  select({ node: "" });
  $("task-search").focus();
};
$("close-why").onclick = () => $("why").close();
$("find-fixes").onclick = () => $("find-fixes").ariaDisabled !== "true" && showFixes().catch(report);
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    $("task-search").focus();
  }
});

for (;;) {
  const began = performance.now();
  if (!document.hidden) {
    const updates = [showOverview(), showNodes(), showTasks(), showWhy()];
    await Promise.all(updates).then(([warning]) => showStatus(warning), report);
  }
  // A large pool is asked less often, so that the server has time to follow it.
  const pause = Math.min(Math.max(1000, 3 * (performance.now() - began)), 5000);
  await new Promise((resolve) => setTimeout(resolve, pause));
}
