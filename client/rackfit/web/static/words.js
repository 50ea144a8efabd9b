// Numbers, times and amounts, for a person.

export const GIB = 2 ** 30;
export const sum = (values) => values.reduce((total, each) => total + each, 0);

const formats = [0, 1, 2, 3].map((places) => new Intl.NumberFormat("en", { maximumFractionDigits: places }));
export const number = (value, places = 1) => formats[places].format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const listed = (names, total = names.length) =>
  names.join(", ") + (total > names.length ? ` and ${number(total - names.length)} more` : "");

export function length(seconds) {
  if (seconds > 0 && seconds < 1) return seconds < 0.01 ? "<0.01s" : `${number(seconds, 2)}s`;
  const whole = Math.max(Math.round(seconds), 0);
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "m"], [whole % 60, "s"]]
    .map(([amount, unit]) => [Math.floor(amount), unit]);
  const first = parts.findIndex(([amount]) => amount);
  return first < 0 ? "0s" : parts.slice(first, first + 2).filter(([amount]) => amount).map((part) => part.join("")).join(" ");
}

export const secondsOf = (text) => Date.parse(text) / 1000;

function timeFormat(options) {
  const format = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", ...options });
  return (when) => format.format(typeof when === "string" ? new Date(when) : when * 1000).replace(/\s/g, " ");
}
export const moment = timeFormat({ hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short" });
export const utcDay = timeFormat({ timeZone: "UTC" });
export const utcDate = timeFormat({ year: "numeric", timeZone: "UTC" });
export const utcHour = timeFormat({ hour: "2-digit", minute: "2-digit", timeZone: "UTC" });

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return `${number(bytes / 1024 ** power)} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// Of an account: by resource, in CPUs, MiB and cards. Cards come first, by model where all have one.
export function amounts({ cpu, mem, "gres/gpu": cards, ...others }) {
  const models = Object.entries(others).filter(([resource]) => resource.includes(":"));
  const unnamed = cards !== undefined && !(models.length && cards === sum(models.map(([, count]) => count)));
  return [
    unnamed && `${number(cards, 3)} gpu`,
    ...models.map(([resource, count]) => `${number(count, 3)} ${resource.slice(resource.indexOf(":") + 1)}`),
    cpu !== undefined && `${number(cpu)} cpu`,
    mem !== undefined && size(mem * 2 ** 20),
  ].filter(Boolean).join(", ");
}

export function asks(task) {
  const each = [task.cpus && `${number(task.cpus, 3)} cpu`, task.memory_bytes && size(task.memory_bytes), task.cards && `${number(task.cards, 3)} gpu`]
    .filter(Boolean).join(", ");
  return task.asks || (task.members > 1 ? `${task.members} x (${each})` : each);
}

export const exit = (task) => (task.signal ? `signal ${task.signal}` : task.exit_code === null ? "" : `code ${task.exit_code}`);
