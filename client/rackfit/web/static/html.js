// Templates, with Preact and htm. Users' text reaches the page only as text nodes, never as markup.

export const { useEffect, useLayoutEffect, useRef, useState } = preactHooks;

// What cannot be seen, and what turns the text after it round.
const UNSEEN = /(?![\t\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;

export const spelt = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
export const plain = (text) => text.replace(UNSEEN, spelt);

const shown = (child) => (typeof child === "string" ? plain(child) : Array.isArray(child) ? child.map(shown) : child);

export const html = htm.bind((type, properties, ...children) => preact.h(type, properties, ...shown(children)));

// A value outside the components. Those that `use` it are drawn again when it is `set`.
export function store(value) {
  const listeners = new Set();
  return {
    get value() { return value; },
    set(changes) {
      if (Object.entries(changes).every(([key, each]) => value[key] === each)) return;
      value = { ...value, ...changes };
      for (const listener of listeners) listener(value);
    },
    use() {
      const [, listener] = useState(value);
      useLayoutEffect(() => {
        listeners.add(listener);
        listener(value);
        return () => listeners.delete(listener);
      }, []);
      return value;
    },
  };
}
