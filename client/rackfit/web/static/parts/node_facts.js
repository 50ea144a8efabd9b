// One node: as a picture, and in words.

import { html } from "../html.js";
import { GIB, counted, number, sum } from "../words.js";
import { Facts, Legend, Meter } from "./basics.js";

const modelsOf = (node) => [...new Set(node.card_models)].filter(Boolean).join(", ") || "cards";

export function cardsText(node) {
  const healthy = node.card_milli_used.filter((used) => used !== null), broken = node.card_milli_used.length - healthy.length;
  return node.card_models.length > 0 && `${number(sum(healthy) / 1000, 3)} of ${healthy.length} ${modelsOf(node)} in use${broken ? `, ${broken} unhealthy` : ""}`;
}

export const cpusText = (node) => `${number(node.milli_cpu_used / 1000)} of ${number(node.milli_cpu / 1000)} CPUs`;

function cardClass(node, used) {
  if (used === null) return "broken";
  return used >= 1000 ? "used" : node.state === "ready" ? "free" : "idle";
}

export const Cards = ({ of: node }) => html`
  <span class="cards" aria-hidden="true">${node.card_milli_used.map((used) => html`
    <i class=${cardClass(node, used)} style=${used > 0 && used < 1000 ? { "--part": `${used / 10}%` } : {}}></i>`)}
  </span>
  <${Meter} parts=${[["cpu", node.milli_cpu_used / node.milli_cpu]]} />`;

export const CardLegend = () => html`<${Legend} of=${{ used: "card in use", free: "free", idle: "idle, on a node that takes no task", broken: "unhealthy", cpu: "CPUs in use" }} />`;

export const NodeFacts = ({ of: node, more = {} }) => html`<${Facts} of=${{
  State: html`<span class="state ${node.state === "ready" ? "RUNNING" : "QUEUED"}">${node.state}</span> ${node.reason}`,
  Holds: counted(node.tasks, "task"),
  Cards: cardsText(node),
  Slices: Object.entries(node.slices).map(([profile, [used, all]]) => `${used} of ${all} ${profile}`).join(", "),
  CPUs: cpusText(node),
  Memory: `${number(node.memory_used / GIB)} of ${number(node.memory / GIB)} GiB`,
  Taints: node.taints.join(", "),
  ...more,
}} />`;
