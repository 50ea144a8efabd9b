// The whole fleet, and one node.

import { segment, withQuery } from "../address.js";
import { html } from "../html.js";
import { useData } from "../live.js";
import { Heading, linksTo, Loaded, Name, Note, Section } from "../parts/basics.js";
import { FleetMap, FreeCards, useFleet } from "../parts/fleet_map.js";
import { CardLegend, Cards, NodeFacts } from "../parts/node_facts.js";
import { Reservations } from "../parts/reservations.js";
import { LiveTasks } from "../parts/task_lists.js";
import { counted, number } from "../words.js";

const Outages = ({ outages, more_outages: more }) => (!outages.length ? html`<${Note}>Every node takes tasks.<//>` : html`
  <ul id="outages" class="spaced" data-rows>${outages.map(({ state, reason, node_count: count, nodes }) => html`<li key=${`${state} ${reason}`}>
    <b>${counted(count, "node")}: ${state}.</b> ${reason || "No reason was given."}<br />${linksTo("nodes", nodes, count)}
  </li>`)}</ul>
  ${more > 0 && html`<${Note}>There are ${number(more)} more causes. Search for a state to see them.<//>`}`);

export function FleetPage() {
  const fleet = useFleet();
  return html`
    <${Heading} kind="Fleet" />
    <div class="columns">
      <${FleetMap} fleet=${fleet} title="Nodes" />
      <div class="stack">
        <${FreeCards} fleet=${fleet} />
        <${Section} id="out-of-use" title="Out of use"><${Loaded} from=${fleet}>${Outages}<//><//>
      </div>
    </div>
    <${Reservations} />`;
}

function labelsOf({ labels }) {
  const pairs = Object.entries(labels).map((pair) => pair.join("=")).sort();
  return pairs.length > 0 && pairs.map((pair, index) => [index ? ", " : "", html`<a href=${withQuery("fleet", { nodes: pair })}><${Name} of=${pair} /></a>`]);
}

export const NodePage = ({ name }) => html`
  <${Heading} kind="Node" name=${name} />
  <${Loaded} from=${useData(`api/v1/nodes/${segment(name)}`)}>${(node) => html`
    <${Section} id="summary" title="What it holds">
      <div class="large"><${Cards} of=${node} /></div>
      <${CardLegend} />
      <${NodeFacts} of=${node} more=${{ Labels: labelsOf(node) }} />
    <//>
    <${LiveTasks} fixed=${{ node: name }} />
    <${Reservations} node=${name} />`}
  <//>`;
