// The reservations that are in force or to come.

import { address } from "../address.js";
import { html } from "../html.js";
import { clock, useData } from "../live.js";
import { length, moment, secondsOf } from "../words.js";
import { linksTo, Loaded, Name, Note, Pager, Section, startIn, Table } from "./basics.js";

const SIZE = 20;
const SHOWN = 5;
const some = (kind, names) => linksTo(kind, names.slice(0, SHOWN), names.length);

function Begins({ when }) {
  const left = secondsOf(when) - clock.use().now;
  return left > 0 ? `in ${length(left)}` : "in force";
}

const COLUMNS = [
  ["Name", "name title", (each) => html`<${Name} of=${each.name} />`],
  ["Begins", "short", (each) => html`<${Begins} when=${each.start} />`],
  ["From", "words", (each) => moment(each.start)],
  ["Until", "words", (each) => moment(each.end)],
  ["For", "name", ({ users, accounts }) => (users.length + accounts.length
    ? [some("users", users), users.length > 0 && accounts.length > 0 && " in ", some("accounts", accounts)] : "maintenance")],
  ["Nodes", "prose", (each) => some("nodes", each.nodes)],
  ["Reason", "prose", (each) => each.reason],
];

export function Reservations({ node }) {
  const found = useData("api/v1/reservations", { node, limit: SIZE, cursor: startIn(address.use().query, "reserved") });
  return html`<${Section} id="reservations" title="Reservations" busy=${found.busy}>
    <${Loaded} from=${found}>${({ items, total }) => html`
      ${total ? html`<${Table} id="reserved" columns=${COLUMNS} rows=${items} keyOf=${(each) => each.name} />` : html`<${Note}>None is in force or to come.<//>`}
      ${total > items.length && html`<${Pager} param="reserved" total=${total} size=${SIZE} />`}`}
    <//>
  <//>`;
}
