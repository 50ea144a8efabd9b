// The pool at a glance.

import { html, useState } from "../html.js";
import { useData } from "../live.js";
import { Heading, Limits, Loaded, Name, Note, Section } from "../parts/basics.js";
import { FleetMap, FreeCards, useFleet } from "../parts/fleet_map.js";
import { LiveTasks } from "../parts/task_lists.js";
import { GIB, number, sum } from "../words.js";

const FULLEST = 8;
const total = (counts) => sum(Object.values(counts));

const Totals = ({ fleet, waiting, on_nodes }) => html`<dl id="totals">${[
  ["Nodes ready", fleet.nodes.ready ?? 0, total(fleet.nodes)],
  ["Cards in use", total(fleet.card_milli_used) / 1000, total(fleet.cards)],
  ["CPUs in use", fleet.milli_cpu_used / 1000, fleet.milli_cpu / 1000],
  ["GiB in use", Math.round(fleet.memory_used / GIB), Math.round(fleet.memory / GIB)],
  ["Tasks on nodes", on_nodes],
  ["Tasks waiting", waiting],
].map(([name, value, of]) => html`<div><dt>${name}</dt><dd>${number(value)} <small>${of !== undefined && `of ${number(of)}`}</small></dd></div>`)}</dl>`;

function Quotas({ quotas }) {
  const [all, setAll] = useState(false);
  if (!quotas.length) return html`<${Note}>No QoS limits what a group or a user holds.<//>`;
  const rows = quotas.slice(0, all ? undefined : FULLEST).map((row) => ({ ...row, name: html`<b><${Name} of=${row.qos} /></b> ${row.limit} ${row.value}` }));
  return html`<${Limits} rows=${rows} />
    ${quotas.length > FULLEST && html`<p><button onClick=${() => setAll(!all)}>${all ? "Show the fullest" : `Show all ${number(quotas.length)}`}</button></p>`}`;
}

export function OverviewPage() {
  const overview = useData("data/overview"), fleet = useFleet();
  return html`
    <${Heading} kind="Overview" />
    ${overview.data && html`<${Totals} ...${overview.data} />`}
    <div class="columns">
      <${FleetMap} fleet=${fleet} title="Fleet" />
      <div class="stack">
        <${FreeCards} fleet=${fleet} />
        <${Section} id="quotas" title="Use against quota" busy=${overview.busy}>
          <${Loaded} from=${overview}>${({ quotas }) => html`<${Quotas} quotas=${quotas} />`}<//>
        <//>
      </div>
    </div>
    <${LiveTasks} size=${25} />`;
}
