// Use and waits over time, plotted by uPlot, which only the pages that need it load.

import { address } from "../address.js";
import { html, plain, useEffect, useRef } from "../html.js";
import { useData } from "../live.js";
import { length, number, utcDay, utcHour } from "../words.js";
import { Choice, Loaded, Note, Section } from "./basics.js";

const PERIODS = [["2", "2 days"], ["7", "7 days"], ["30", "30 days"], ["90", "90 days"], ["365", "A year"]];
const HEIGHT = 190;
const DAY_S = 86400;
// Waits are read in whole minutes and hours, and not in hundreds of seconds.
const LENGTHS = [0.01, 0.05, 0.2, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, DAY_S, 7 * DAY_S, 30 * DAY_S, 365 * DAY_S];
const DARK = matchMedia("(prefers-color-scheme: dark)");

let library = null;
function loadLibrary() {
  const add = (tag, properties) => new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement(tag), properties, { onload, onerror }));
  });
  library ??= Promise.all([add("script", { src: "static/vendor/uPlot.iife.min.js" }), add("link", { rel: "stylesheet", href: "static/vendor/uPlot.min.css" })]);
  return library.then(() => true, () => (library = null));
}

function draw(box, { times, labels, values, when, text, incrs }) {
  const style = getComputedStyle(box), colour = (name) => style.getPropertyValue(`--${name}`);
  const lines = { stroke: colour("line"), width: 1 }, axis = { stroke: colour("quiet"), grid: lines, ticks: lines, font: "12px system-ui, sans-serif" };
  const step = times[1] - times[0];
  return new uPlot({
    width: box.clientWidth,
    height: HEIGHT,
    padding: [10, 24, 0, 0],
    cursor: { drag: { x: false } },
    tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), "Etc/UTC"),
    scales: { y: { range: (_plot, _least, most) => [0, 1.1 * most || 1] } },
    axes: [
      { ...axis, space: 70, size: 30, incrs: [1, 2, 7, 14, 30, 90, 180].map((days) => days * DAY_S), values: (_, ticks) => ticks.map(utcDay) },
      { ...axis, size: 62, ...(incrs && { incrs }), values: (_, ticks) => ticks.map(text) },
    ],
    series: [
      { label: step < DAY_S ? "Hour" : "Day", value: (_, time) => (time === null ? "" : when(time)) },
      ...labels.map((label, index) => ({
        label: plain(label), stroke: colour(`series-${index}`), width: 2, spanGaps: true,
        points: { show: times.length <= 31 || values[index].includes(null), size: 6, fill: colour(`series-${index}`) },
        value: (_, each) => (each === null ? "" : text(each)),
      })),
    ],
  }, [times, ...values], box);
}

function Plot({ title, trend: { times, series }, unnamed, text, incrs }) {
  const box = useRef(), when = times[1] - times[0] < DAY_S ? utcHour : utcDay;
  const labels = series.map(([name]) => (name === null ? "all others" : name || unnamed)), values = series.map(([, each]) => each);
  useEffect(() => {
    let plot = null, isGone = false;
    const redraw = async () => {
      if (!(await loadLibrary()) || isGone) return;
      plot?.destroy();
      plot = draw(box.current, { times, labels, values, when, text, incrs });
    };
    const resized = new ResizeObserver(() => plot?.width !== box.current?.clientWidth && redraw());
    resized.observe(box.current);
    DARK.addEventListener("change", redraw);
    return () => {
      isGone = true;
      resized.disconnect();
      DARK.removeEventListener("change", redraw);
      plot?.destroy();
    };
  }, [JSON.stringify([times, series])]);
  const rows = times.map((time, at) => [time, values.map((each) => each[at])]).filter(([, cells]) => cells.some((cell) => (incrs ? cell !== null : cell)));
  return html`<figure>
    <figcaption>${title}</figcaption>
    <div class="plot" ref=${box}></div>
    <details><summary>As figures</summary><ul>${rows.map(([time, cells]) => html`
      <li>${when(time)}: ${cells.map((cell, index) => `${labels[index]} ${text(cell)}`).join(", ")}</li>`)}
    </ul></details>
  </figure>`;
}

export function Trends({ account, user }) {
  const days = address.use().query.days ?? "30", trends = useData("data/trends", { account, user, days }, "leisurely");
  const hours = { unnamed: user ? "no card" : "no account", text: (value) => number(value, value < 1 ? 3 : 1) };
  const plots = ({ cards, cpus, waits }) => [
    ["Card-hours a day", cards, hours],
    ["CPU-hours a day", cpus, hours],
    ["Wait for nodes, of tasks that have ended", waits, { text: length, incrs: LENGTHS }],
  ].filter(([, [, series]]) => series.length).map(([title, [times, series], more]) => html`<${Plot} key=${title} title=${title} trend=${{ times, series }} ...${more} />`);
  return html`<${Section} id="trends" title="Use and waits" tools=${html`<${Choice} param="days" label="Period" value=${days} options=${PERIODS} />`}>
    <${Loaded} from=${trends}>${(data) => html`
      <div class="plots">${plots(data)}</div>
      <${Note}>
        ${plots(data).length ? "Days and hours are in UTC." : "Nothing ran in this period."}
        ${!data.whole && " Waits are from the latest part of the history only."}
      <//>`}
    <//>
  <//>`;
}
