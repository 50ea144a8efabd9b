// The fleet in groups: a tile for each node, and in it a bar for each card.

import { address, close, here, segment } from "../address.js";
import { html, useLayoutEffect, useRef } from "../html.js";
import { useData } from "../live.js";
import { counted, number, sum } from "../words.js";
import { Choice, Field, linkTo, Loaded, Meter, Name, Note, Pager, Section, startIn, State } from "./basics.js";
import { CardLegend, Cards, cardsText, cpusText, NodeFacts } from "./node_facts.js";

const PICKED_TASKS = 20;
const LONG_NAME = 40;

export function useFleet() {
  const { query } = address.use();
  return useData("data/fleet", { search: query.nodes, by: query.by, group: query.group, start: startIn(query, "from") });
}

const freeText = (cards) => cards.map(({ model, free, total }) => `${number(free)} of ${number(total)} ${model || "cards"}`).join(", ");

const groupText = (group) => [
  counted(group.count, "node") + (group.closed ? ` (${number(group.closed)} out of use)` : ""),
  group.cards.length ? `free: ${freeText(group.cards)}` : cpusText(group),
].join(", ");

const Tile = ({ node, picked }) => html`
  <a class="tile ${node.state === "ready" ? "" : "closed"} ${node.name.length > LONG_NAME ? "long" : ""}" href=${here({ node: node.name })}
    aria-current=${node.name === picked ? "true" : null} data-replaces=${picked ? "" : null}>
    <${Name} of=${node.name} /><${Cards} of=${node} />
    ${node.state !== "ready" && html`<small>${node.state}</small>`}
    <span class="unseen">${cardsText(node) || cpusText(node)}</span>
  </a>`;

const cardParts = (total, free, idle) => [["used", 1 - (free + idle) / total], ["free", free / total], ["idle", idle / total]];

function Summary({ group }) {
  const counts = ["total", "free", "out_of_use"].map((field) => sum(group.cards.map((each) => each[field])));
  const parts = group.cards.length ? cardParts(...counts) : [["cpu", group.milli_cpu_used / group.milli_cpu]];
  return html`<a class="tile" href=${here({ group: group.name, from: "" })}>
    <b><${Name} of=${group.name} /></b><${Meter} parts=${parts} /><small>${groupText(group)}</small>
  </a>`;
}

export const FreeCards = ({ fleet }) => fleet.data?.cards.length > 0 && html`<${Section} id="free" title="Free cards">
  <ul class="limits">${fleet.data.cards.map(({ model, total, free, shared, out_of_use: idle }) => html`<li key=${model}>
    <b><${Name} of=${model || "unnamed"} /></b>
    <span><b>${number(free)} free</b> of ${number(total)}${shared > 0 && `, ${number(shared)} partly`}${idle > 0 && `, ${number(idle)} out of use`}</span>
    <${Meter} parts=${cardParts(total, free, idle)} />
  </li>`)}</ul>
<//>`;

function Groups({ groups, picked }) {
  if (!groups[0].nodes.length) {
    return html`<div class="tiles summaries" id="groups" data-rows>${groups.map((group) => html`<${Summary} key=${group.name} group=${group} />`)}</div>`;
  }
  return html`<div class="tiles" id="map" data-rows>${groups.flatMap((group) => [
    html`<h3 key=${`\0${group.name}`}><${Name} of=${group.name} /> <small>${groupText(group)}</small></h3>`,
    ...group.nodes.map((node) => html`<${Tile} key=${node.name} node=${node} picked=${picked} />`),
  ])}</div>`;
}

export function FleetMap({ fleet, title }) {
  const { query } = address.use(), resets = ["from", "group"], ways = fleet.data?.ways ?? [];
  const tools = html`
    ${query.group && html`<a class="button" href=${here({ group: "", from: "" })}>Show all groups</a>`}
    <${Field} param="nodes" resets=${resets} label="Search nodes" hint="Name, model, state or label" />
    ${ways.length > 1 && html`<${Choice} param="by" resets=${resets} label="Group nodes" value=${fleet.data.by} options=${ways.map((way) => [way, `By ${way}`])} />`}`;
  const none = query.nodes || query.group ? "No node matches." : "No nodes yet: see rackfit import, or rackfit agent.";
  return html`<${Section} id="fleet" title=${title} tools=${tools} busy=${fleet.busy}>
    <${Loaded} from=${fleet}>${({ groups, total, size }) => html`
      ${groups.length ? html`<${Groups} groups=${groups} picked=${query.node} /><${CardLegend} />` : html`<${Note}>${none}<//>`}
      ${(total > size || query.from) && html`<${Pager} param="from" total=${total} size=${size} />`}`}
    <//>
    ${query.node && html`<${Picked} key=${query.node} name=${query.node} />`}
  <//>`;
}

// It has all the node's tasks, whatever the list of tasks is searching for.
function Picked({ name }) {
  const node = useData(`api/v1/nodes/${segment(name)}`), tasks = useData("api/v1/tasks", { node: name, limit: PICKED_TASKS });
  const sheet = useRef(), shut = () => close(here({ node: "" }));
  useLayoutEffect(() => sheet.current.focus({ preventScroll: true }), []);
  useLayoutEffect(() => document.querySelector(".tile[aria-current]")?.scrollIntoView({ block: "nearest" }), [node.busy]);
  return html`<div id="picked" role="region" aria-label="The chosen node" tabindex="0" ref=${sheet}>
    <div class="bar"><h3>${linkTo("nodes", name)}</h3><button data-escape onClick=${shut}>Close</button></div>
    <${Loaded} from=${node}>${(row) => html`<${NodeFacts} of=${row} />`}<//>
    <${Loaded} from=${tasks}>${({ items, total }) => html`
      <ul id="picked-tasks" data-rows>${items.map((task) => html`
        <li key=${task.task}>${linkTo("tasks", task.task)} <${State} of=${task.state} /> <small><${Name} of=${task.user} /> ${task.asks}</small></li>`)}
      </ul>
      ${total > items.length && html`<${Note}>The node's page has ${number(total - items.length)} more.<//>`}`}
    <//>
  </div>`;
}
