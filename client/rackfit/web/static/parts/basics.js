// What every page is made of.

import { address, change, segment } from "../address.js";
import { html, spelt, useEffect, useLayoutEffect, useRef } from "../html.js";
import { clock, sentenceOf, server } from "../live.js";
import { length, number, secondsOf } from "../words.js";

// A name is never cut short, since two may differ anywhere. Nor may its blanks pass unseen.
export const Name = ({ of }) => html`<bdi>${of.replace(/[\t\n]|^ | $| (?= )/g, spelt)}</bdi>`;

export const linkTo = (kind, name) => name && html`<a href=${`${kind}/${segment(name)}`}><${Name} of=${name} /></a>`;

export function linksTo(kind, names, total = names.length) {
  const more = total > names.length ? ` and ${number(total - names.length)} more` : "";
  return [names.map((name, index) => [index ? " " : "", html`<span class="item">${linkTo(kind, name)}${index < names.length - 1 && ","}</span>`]), more];
}

export const State = ({ of }) => html`<span class="state ${of}">${of}</span>`;
export const Since = ({ when }) => length(Math.floor(clock.use().now - secondsOf(when)));
export const Note = ({ children }) => html`<p class="quiet">${children}</p>`;

export function Heading({ kind, name, children }) {
  const { pool } = server.use();
  useEffect(() => void (document.title = [name && `\u2068${name}\u2069`, kind, pool, "rackfit"].filter(Boolean).join(" - ")), [kind, name, pool]);
  return html`<div class="bar heading">
    <h1 tabindex="-1">${name ? html`<small>${kind}</small> <${Name} of=${name} />` : kind}</h1>${children}
  </div>`;
}

// Draws `children(data)` once there is any, and until then says why not.
export function Loaded({ from: { data, error }, children }) {
  if (error) return html`<p class="trouble">${sentenceOf(error)}</p>`;
  return data ? children(data) : html`<${Note}>Waiting for the server…<//>`;
}

export const Section = ({ id, title, tools, busy, children }) => html`
  <section id=${id} aria-labelledby="${id}-title" aria-busy=${Boolean(busy)}>
    <div class="bar"><h2 id="${id}-title" tabindex="-1">${title}</h2>${tools}</div>
    ${children}
  </section>`;

export const Facts = ({ of }) => html`<dl class="facts">
  ${Object.entries(of).filter(([, value]) => value).map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}
</dl>`;

// Each column is a heading, a class and a cell. One that is empty in every row is left out. On a
// narrow screen each row becomes a card, with the headings beside its cells.
export function Table({ id, columns, rows, keyOf }) {
  const cells = rows.map((row) => columns.map(([, , cell]) => cell(row) || ""));
  const shown = (each) => each.filter((_, index) => cells.some((row) => row[index]));
  return html`<table>
    <thead><tr>${shown(columns.map(([heading, kind]) => html`<th scope="col" class=${kind}>${heading}</th>`))}</tr></thead>
    <tbody id=${id} data-rows>${rows.map((row, at) => html`<tr key=${keyOf(row)}>
      ${shown(columns.map(([heading, kind], index) => html`<td key=${heading} class=${kind} data-heading=${heading}>${cells[at][index] || null}</td>`))}
    </tr>`)}</tbody>
  </table>`;
}

// Its buttons are never disabled for real, since that would take the focus from them.
export function Turner({ text, choices, onTurn }) {
  const turn = (event, to) => {
    const section = event.target.closest("section");
    onTurn(to);
    if (section.getBoundingClientRect().top < 0) section.scrollIntoView();
  };
  const isNeeded = Object.values(choices).some((to) => to !== null);
  return html`<div class="bar pager ${isNeeded ? "sticks" : ""}">
    <p class="quiet count" role="status">${text}</p>
    ${isNeeded && Object.entries(choices).map(([label, to]) => html`
      <button key=${label} aria-disabled=${to === null} onClick=${(event) => to !== null && turn(event, to)}>${label}</button>`)}
  </div>`;
}

export const startIn = (query, key) => (/^\d{1,9}$/.test(query[key] ?? "") ? Number(query[key]) : 0);

export function Pager({ param, total, size, none }) {
  const start = startIn(address.use().query, param), onTurn = (to) => change({ [param]: to });
  useEffect(() => void (start && start >= total && onTurn(Math.max(Math.ceil(total / size) - 1, 0) * size)), [start, total]);
  const text = total ? `${number(start + 1)} to ${number(Math.min(start + size, total))} of ${number(total)}` : none;
  const choices = { Previous: start ? Math.max(start - size, 0) : null, Next: start + size < total ? start + size : null };
  return html`<${Turner} text=${text} choices=${choices} onTurn=${onTurn} />`;
}

// `resets` names the parameters that mean nothing once this one has changed.
const setter = (param, resets = []) => (event) => change({ [param]: event.target.value, ...Object.fromEntries(resets.map((key) => [key, ""])) });

export const Field = ({ param, resets, label, hint, ...more }) => html`
  <input type="search" maxlength="200" autocapitalize="off" spellcheck=${false} aria-label=${label} placeholder=${hint ?? label}
    value=${address.use().query[param] ?? ""} onInput=${setter(param, resets)} ...${more} />`;

export const Choice = ({ param, resets, label, value, options }) => html`
  <select aria-label=${label} value=${value ?? ""} onChange=${setter(param, resets)}>
    ${options.map(([each, text]) => html`<option value=${each}>${text}</option>`)}
  </select>`;

const percent = (fraction) => `${100 * Math.min(Math.max(fraction || 0, 0), 1)}%`;

// A picture of figures that stand beside it in words. Each part is a class and a fraction.
export const Meter = ({ parts, mark }) => html`<span class="meter" aria-hidden="true">
  ${parts.map(([kind, fraction]) => html`<i class=${kind} style=${{ width: percent(fraction) }}></i>`)}
  ${mark !== undefined && html`<b style=${{ left: percent(mark) }}></b>`}
</span>`;

export const Legend = ({ of }) => html`<p class="legend">
  ${Object.entries(of).map(([kind, text]) => html`<span><i class=${kind}></i>${text}</span>`)}
</p>`;

// Each row has a name, a `use` in words and a `fraction`, which is over 1 past the limit.
export const Limits = ({ rows }) => html`<ul class="limits">${rows.map(({ name, use, fraction }) => html`
  <li class=${fraction >= 1 ? "full" : ""}>
    <span>${name}</span><span>${use}${fraction > 1 && ", over the limit"}</span>
    <${Meter} parts=${[[fraction >= 1 ? "broken" : "used", fraction]]} />
  </li>`)}</ul>`;

export function Dialog({ title, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  return html`<dialog ref=${dialog} aria-labelledby="dialog-title" onClose=${onClose}>
    <h2 id="dialog-title">${title}</h2>${children(() => dialog.current?.close())}
  </dialog>`;
}
