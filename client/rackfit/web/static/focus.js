// Keeps the keyboard's focus near where it was while the page changes under it.
//
// An element with `data-rows` is one stop for Tab: only its current row's links take part, and the
// arrow keys change the row. When what has the focus goes away, its neighbour gets it.

const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex]";
const PATIENCE_MS = 10_000;

const firstIn = (element) => (element?.matches(FOCUSABLE) ? element : element?.querySelector(FOCUSABLE));
const rowOf = (element) => element?.closest("[data-rows] > *");
const indexOf = (element) => [...element.parentElement.children].indexOf(element);
const currentRows = new WeakMap();
let trail = []; // From the focused element upwards: each one, and its place among its siblings.
let awaited = null; // Finds what is to get the focus, once that has been drawn.

function rove() {
  for (const list of document.querySelectorAll("[data-rows]")) {
    const known = currentRows.get(list);
    const current = known?.parentElement === list ? known : [...list.children].find(firstIn);
    for (const link of list.querySelectorAll("a[href]")) {
      const wanted = current.contains(link) ? 0 : -1;
      if (link.tabIndex !== wanted) link.tabIndex = wanted;
    }
  }
}

function noteTrail(element) {
  trail = [];
  for (let each = element; each.parentElement; each = each.parentElement) trail.push([each, indexOf(each)]);
}

function neighbour() {
  for (const [step, [, index]] of trail.slice(0, -1).entries()) {
    const [parent] = trail[step + 1];
    if (!parent.isConnected) continue;
    const siblings = [...parent.children];
    const found = [...siblings.slice(index), ...siblings.slice(0, index).reverse()].map(firstIn).find((each) => each?.checkVisibility());
    if (found) return found;
  }
  return null;
}

function settle() {
  const wanted = awaited?.();
  if (wanted) {
    awaited = null;
    wanted.focus();
  } else if (trail.length && document.activeElement === document.body) {
    // A row that only moved has lost the focus too.
    (trail[0][0].isConnected ? trail[0][0] : neighbour())?.focus({ preventScroll: true });
  } else if (trail.length) {
    noteTrail(document.activeElement);
  }
  rove();
}

function waitFor(find) {
  awaited = find;
  setTimeout(() => awaited === find && (awaited = null), PATIENCE_MS);
  setTimeout(settle);
}

export function focusHeading() {
  scrollTo(0, 0);
  waitFor(() => document.querySelector("h1"));
}

export function whereFocusIs() {
  const row = rowOf(document.activeElement);
  return { href: document.activeElement.href, list: row?.parentElement.id, row: row && indexOf(row) };
}

export function comeBack({ href, list, row } = {}) {
  waitFor(() => {
    const same = (within) => [...within.querySelectorAll("a[href]")].find((link) => link.href === href);
    const rows = list && document.getElementById(list);
    if (rows) return same(rows) ?? firstIn(rows.children[Math.min(row, rows.children.length - 1)]);
    return !document.querySelector("[aria-busy=true]") && (same(document) ?? document.querySelector("h1"));
  });
}

// Tiles lie in a grid, where up and down go to the nearest one in that direction.
function rowToward(row, key) {
  const rows = [...row.parentElement.children].filter(firstIn), at = rows.indexOf(row);
  const from = row.getBoundingClientRect(), box = (each) => each.getBoundingClientRect();
  const nearest = (other) => other && rows.filter((each) => box(each).top === box(other).top)
    .reduce((best, each) => (Math.abs(box(each).left - from.left) < Math.abs(box(best).left - from.left) ? each : best));
  return {
    ArrowLeft: () => rows[at - 1],
    ArrowRight: () => rows[at + 1],
    ArrowUp: () => nearest(rows.slice(0, at).findLast((each) => box(each).top < from.top)),
    ArrowDown: () => nearest(rows.slice(at).find((each) => box(each).top > from.top)),
    Home: () => rows[0],
    End: () => rows.at(-1),
  }[key]?.();
}

addEventListener("focusin", ({ target }) => {
  noteTrail(target);
  const row = rowOf(target);
  if (row) currentRows.set(row.parentElement, row);
  rove();
});

addEventListener("pointerdown", () => ([trail, awaited] = [[], null]));

addEventListener("keydown", (event) => {
  awaited = null;
  const row = !(event.altKey || event.metaKey || event.ctrlKey) && rowOf(event.target);
  const next = row && rowToward(row, event.key);
  if (!next) return;
  event.preventDefault();
  firstIn(next).focus();
}, { capture: true });

new MutationObserver(settle).observe(document.body, { childList: true, subtree: true, attributeFilter: ["aria-busy"] });
