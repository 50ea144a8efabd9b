// The address holds the whole view, so that a link, a reload and Back all show the same.

import { comeBack, focusHeading, whereFocusIs } from "./focus.js";
import { store } from "./html.js";

// Read once, since a relative base would move with the address.
export const ROOT = new URL(document.baseURI);
document.querySelector("base").href = ROOT;

// A browser folds the names . and .. away, however they are encoded.
export const segment = (name) => (/^\.\.?$/.test(name) ? `=${name}` : encodeURIComponent(name));

export function withQuery(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, given]) => [given].flat().filter(Boolean).map((each) => [key, each]));
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

function nameIn(text) {
  try {
    return /^=\.\.?$/.test(text) ? text.slice(1) : decodeURIComponent(text);
  } catch {
    return text;
  }
}

function read() {
  const [kind, name] = location.pathname.slice(ROOT.pathname.length).split("/");
  const query = Object.fromEntries(new URLSearchParams(location.search));
  return { kind: kind === "index.html" ? "" : kind, name: name && nameIn(name), query };
}

export const address = store(read());
export const here = (changes) => withQuery(location.pathname, { ...address.value.query, ...changes });

// For a filter: Back does not step through each letter.
export function change(changes) {
  history.replaceState(history.state, "", here(changes));
  address.set(read());
}

export function go(to, { replace = false } = {}) {
  const left = location.pathname;
  if (replace) {
    history.replaceState(history.state, "", to);
  } else {
    history.replaceState({ ...history.state, focus: whereFocusIs() }, "");
    history.pushState({ within: true }, "", to);
  }
  address.set(read());
  if (location.pathname !== left) focusHeading();
}

// For a view that was opened from a link elsewhere, Back would leave the site.
export const close = (otherwise) => (history.state?.within ? history.back() : go(otherwise, { replace: true }));

addEventListener("popstate", () => {
  address.set(read());
  comeBack(history.state?.focus);
});

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const isPlain = !(event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (!link || !isPlain || link.target || !link.href.startsWith(ROOT.href)) return;
  event.preventDefault();
  link.focus({ preventScroll: true });
  go(link.href, { replace: link.href === location.href || "replaces" in link.dataset });
});
