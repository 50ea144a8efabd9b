// The tree of accounts, and one account.

import { address, segment } from "../address.js";
import { html } from "../html.js";
import { clock, useData } from "../live.js";
import { Facts, Heading, Legend, Limits, linkTo, Loaded, Meter, Note, Pager, Section, startIn, Table } from "../parts/basics.js";
import { EndedTasks, LiveTasks } from "../parts/task_lists.js";
import { Trends } from "../parts/trends.js";
import { amounts, length, number, size, sum, utcDate } from "../words.js";

const SIZE = 100;
const MEMBERS = 50;
const DEEPEST_INDENT = 6;

// In what it is guaranteed, cards before CPUs. With no guarantee, in what it uses.
function shareOf(account) {
  const own = Object.keys(account.guaranteed), resources = own.length ? own : Object.keys(account.used);
  const models = resources.filter((resource) => resource.includes(":"));
  const measured = resources.includes("gres/gpu") ? ["gres/gpu"] : models.length ? models : resources.slice(0, 1);
  const measure = (each) => sum(measured.map((resource) => each[resource] ?? 0));
  const [guaranteed, used, borrowed, lent] = [account.guaranteed, account.used, account.borrowed, account.lent].map(measure);
  const whole = Math.max(used + lent, guaranteed + borrowed);
  return whole > 0 && html`<${Meter} mark=${guaranteed ? guaranteed / whole : undefined}
    parts=${[["used", (used - borrowed) / whole], ["waited", borrowed / whole], ["cpu", lent / whole]]} />`;
}

export function AccountTable({ accounts, top = accounts[0].depth }) {
  const indent = (account) => ({ paddingLeft: `${Math.min(Math.max(account.depth - top, 0), DEEPEST_INDENT)}rem` });
  const columns = [
    ["Account", "name title", (each) => html`<div style=${indent(each)}>${linkTo("accounts", each.name)}</div>`],
    ["Share", "timeline", shareOf],
    ...["Guaranteed", "Used", "Borrowed", "Lent"].map((heading) => [heading, "words", (each) => amounts(each[heading.toLowerCase()]) || "none"]),
    ["Waiting", "short", (each) => number(each.waiting)],
  ];
  return html`<${Table} id="accounts" columns=${columns} rows=${accounts} keyOf=${(each) => each.name} />
    <${Legend} of=${{ used: "used within its guarantee", waited: "borrowed", cpu: "lent", mark: "its guarantee" }} />`;
}

function Budget({ account, budget: { resource, minutes, left, spent_ns: spentNs }, period }) {
  const { now } = clock.use(), spent = minutes ? 1 - left / minutes : 1, [start, end] = period ?? [];
  const passed = period ? (now - start) / (end - start) : undefined;
  const hours = (each) => number(resource === "mem" ? each / 60 / 1024 : each / 60);
  const unit = { job: "hours of wall time", mem: "GiB-hours" }[resource] ?? `${resource.replace("gres/", "")} hours`;
  const lasting = period ? "At this pace it lasts the period." : "Nothing is spending it now.";
  const outlook = !left ? "It is spent." : spentNs ? `At this pace it is spent on ${utcDate(spentNs / 1e9)}.` : lasting;
  return html`<li class=${left ? "" : "full"}>
    <span>${linkTo("accounts", account)}: ${hours(minutes - left)} of ${hours(minutes)} ${unit}</span>
    <span>${number(100 * spent, 0)}% spent${period && `, ${number(100 * passed, 0)}% of the period gone`}</span>
    <${Meter} mark=${passed} parts=${[[!left ? "broken" : period && spentNs ? "waited" : "used", spent]]} />
    <small>${outlook}</small>
    <small>${period && `${utcDate(start)} to ${utcDate(end - 1)}`}</small>
  </li>`;
}

function Budgets({ accounts }) {
  const budgets = accounts.flatMap(({ name, budgets: own }) => own.map((budget) => ({ account: name, budget })));
  const calendar = useData(budgets.length > 0 && "data/calendar");
  return budgets.length > 0 && html`<${Section} id="budgets" title="Budgets">
    <${Loaded} from=${calendar}>${({ period }) => html`
      <ul class="limits">${budgets.map((each) => html`<${Budget} ...${each} period=${period} />`)}</ul>
      ${period ? html`<${Legend} of=${{ used: "spent", waited: "spent too fast to last", mark: "today" }} />` : html`<${Note}>The pool has no budget period, so they never start afresh.<//>`}`}
    <//>
  <//>`;
}

function Tree({ within }) {
  const tree = useData("api/v1/accounts", { within, limit: SIZE, cursor: startIn(address.use().query, "from") });
  return html`
    <${Section} id="tree" title="Guarantees and use" busy=${tree.busy}>
      <${Loaded} from=${tree}>${({ items, total }) => html`
        ${items.length > 0 && html`<${AccountTable} accounts=${items} top=${Math.min(...items.map((each) => each.depth))} />`}
        ${total > items.length && html`<${Pager} param="from" total=${total} size=${SIZE} />`}
        ${!total && html`<${Note}>The pool has no accounts. An operator adds them with <code>rackfit accounts apply</code>.<//>`}`}
      <//>
    <//>
    <${Budgets} accounts=${tree.data?.items ?? []} />`;
}

export const TeamsPage = () => html`<${Heading} kind="Teams" /><${Tree} /><${Trends} />`;

function limitRow({ limit, resource, value, used }) {
  const text = (amount) => (limit.includes("Wall") ? length(60 * amount) : resource === "mem" && !limit.includes("Mins") ? size(amount * 2 ** 20) : number(amount));
  const name = `${limit} ${resource === "job" ? "" : `${resource}=`}${text(value)}`;
  return { name, use: used === null ? null : text(used), fraction: value ? used / value : used && used + 1 };
}

function AccountLimits({ limits }) {
  const rows = limits.map(limitRow), others = rows.filter((row) => row.use === null);
  return html`<${Section} id="account-limits" title="Limits">
    <${Limits} rows=${rows.filter((row) => row.use !== null).sort((a, b) => b.fraction - a.fraction)} />
    ${others.length > 0 && html`<p>On each member or task: ${others.map((row) => row.name).join(", ")}</p>`}
  <//>`;
}

const MEMBER = [
  ["User", "name title", (each) => linkTo("users", each.user) || "No user"],
  ["Recent use, in weighed CPU-hours", "short", (each) => number(each.usage)],
  ["Fair share", "short", (each) => number(each.fair_share, 3)],
];

function Members({ members }) {
  const start = startIn(address.use().query, "member");
  return html`<${Section} id="members" title="Members">
    <${Table} id="member-rows" columns=${MEMBER} rows=${members.slice(start, start + MEMBERS)} keyOf=${(each) => each.user} />
    ${members.length > MEMBERS && html`<${Pager} param="member" total=${members.length} size=${MEMBERS} />`}
  <//>`;
}

export const AccountPage = ({ name }) => html`
  <${Heading} kind="Account" name=${name} />
  <${Loaded} from=${useData(`api/v1/accounts/${segment(name)}`)}>${(account) => html`
    ${account.parent && html`<${Facts} of=${{ "Part of": linkTo("accounts", account.parent) }} />`}
    <${Tree} within=${name} />
    ${account.limits.length > 0 && html`<${AccountLimits} limits=${account.limits} />`}
    <${Trends} account=${name} />
    <${LiveTasks} fixed=${{ account: name }} size=${25} />
    <${EndedTasks} fixed=${{ account: name }} size=${10} />
    ${account.members.length > 0 && html`<${Members} members=${account.members} />`}`}
  <//>`;
