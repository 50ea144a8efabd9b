// The fleet as a map: a tile for each node, and in it a bar for each card. It is a canvas, of which
// only the part in view is drawn, because tens of thousands of elements would make the page slow.

const ROOMY = { card: 13, height: 34, label: 17, gap: 14, least: 8, strip: 4 };
const MIDDLE = { card: 7, height: 18, label: 0, gap: 7, least: 2, strip: 3 };
const DENSE = { card: 3, height: 9, label: 0, gap: 4, least: 2, strip: 2 };
const HEADING = 24;
const EDGE = 4; // Room for the outline of the chosen tile.
const MAX_HEIGHT = 384;
const FONT = "12px system-ui, sans-serif";

export const modelsOf = (node) => [...new Set(node.models)].filter(Boolean).join(", ");
const groupOf = (node) => (node.cards.length ? modelsOf(node) || "unnamed cards" : "no cards");

export class FleetMap {
  #view; #canvas; #rest; #onChoose;
  #nodes = []; #tiles = []; #headings = []; #scale = ROOMY; #chosen = null;

  constructor(view, { onChoose, onOpen }) {
    [this.#canvas, this.#rest] = view.children;
    this.#view = view;
    this.#onChoose = onChoose;
    view.addEventListener("scroll", () => this.#draw());
    view.addEventListener("focus", () => {
      if (!this.#chosen && view.matches(":focus-visible")) this.#choose(this.#tiles[0]);
    });
    view.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && this.#chosen) onOpen(this.#chosen.node);
      else if (this.#move(event.key)) event.preventDefault();
    });
    this.#canvas.addEventListener("pointermove", (event) => this.#choose(this.#tileAt(event), false));
    this.#canvas.addEventListener("click", (event) => {
      const tile = this.#tileAt(event);
      if (tile) onOpen(tile.node);
    });
    addEventListener("resize", () => this.show(this.#nodes));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  show(nodes) {
    this.#nodes = nodes;
    this.#scale = nodes.length <= 40 ? ROOMY : nodes.length <= 400 ? MIDDLE : DENSE;
    const height = this.#layOut(), shown = Math.min(height, MAX_HEIGHT), width = this.#view.clientWidth;
    Object.assign(this.#canvas, { width: width * devicePixelRatio, height: shown * devicePixelRatio });
    Object.assign(this.#canvas.style, { width: `${width}px`, height: `${shown}px` });
    this.#rest.style.height = `${height - shown}px`;
    const name = this.#chosen?.node.name;
    this.#chosen = this.#tiles.find((tile) => tile.node.name === name) ?? null;
    this.#onChoose(this.#chosen?.node, nodes.length);
    this.#draw();
  }

  #layOut() {
    const { card, height, label, gap, least, strip } = this.#scale;
    const right = this.#view.clientWidth - EDGE, tall = label + height + 1 + strip;
    const groups = Map.groupBy(this.#nodes, groupOf);
    const hasCards = (name) => Number(groups.get(name)[0].cards.length > 0);
    const names = [...groups.keys()].sort((a, b) => hasCards(b) - hasCards(a) || a.localeCompare(b));
    this.#tiles = [];
    this.#headings = [];
    let y = 0;
    for (const name of names) {
      const nodes = groups.get(name);
      this.#headings.push({ text: `${name}: ${nodes.length.toLocaleString("en")} ${nodes.length > 1 ? "nodes" : "node"}`, y });
      y += HEADING;
      let x = EDGE;
      for (const node of nodes) {
        const width = Math.min(Math.max(node.cards.length, least) * card, right - EDGE);
        if (x + width > right) [x, y] = [EDGE, y + tall + gap];
        this.#tiles.push({ node, x, y, width, height: tall, index: this.#tiles.length });
        x += width + gap;
      }
      y += tall + EDGE + 4;
    }
    return y;
  }

  #draw() {
    const pen = this.#canvas.getContext("2d"), top = this.#view.scrollTop;
    const style = getComputedStyle(this.#view), colours = {};
    for (const name of ["text", "quiet", "used", "free", "cpu", "closed", "broken"]) {
      colours[name] = style.getPropertyValue(`--${name}`);
    }
    pen.reset();
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(0, -top);
    pen.font = `600 ${FONT}`;
    pen.fillStyle = colours.text;
    for (const { text, y } of this.#headings) pen.fillText(text, EDGE, y + HEADING - 9);
    pen.font = FONT;
    for (const tile of this.#tiles) {
      if (tile.y + tile.height > top && tile.y < top + MAX_HEIGHT) this.#drawTile(pen, colours, tile);
    }
  }

  #drawTile(pen, colours, tile) {
    const { node, x, y, width } = tile, { card, height, label, strip } = this.#scale;
    const fill = (colour, ...box) => {
      pen.fillStyle = colour;
      pen.fillRect(...box);
    };
    const outline = (colour, margin) => {
      Object.assign(pen, { strokeStyle: colour, lineWidth: 1.5 });
      pen.strokeRect(x - margin, y - margin, width - 1 + 2 * margin, tile.height + 2 * margin);
    };
    const step = Math.min(card, width / node.cards.length), thick = step > 2 ? step - 1 : step;
    const bottom = y + label + height, cpu = Math.min(node.cpuUsed / (node.cpu || 1), 1);
    node.cards.forEach((used, index) => {
      const filled = Math.ceil((height * used) / 1000), left = x + index * step;
      fill(used === null ? colours.broken : colours.free, left, bottom - height, thick, height);
      fill(colours.used, left, bottom - filled, thick, filled);
    });
    const [stripTop, stripHeight] = node.cards.length ? [bottom + 1, strip] : [y + label, tile.height - label];
    fill(colours.free, x, stripTop, width - 1, stripHeight);
    fill(colours.cpu, x, stripTop, Math.ceil((width - 1) * cpu), stripHeight);
    if (label) {
      let text = node.name;
      // Names of nodes mostly differ at their ends.
      while (pen.measureText(text).width > width) text = `…${text.slice(2)}`;
      pen.fillStyle = colours.quiet;
      pen.fillText(text, x, y + label - 5);
    }
    if (node.state !== "ready") outline(colours.closed, label ? 3 : 1);
    if (tile === this.#chosen) outline(colours.text, 3);
  }

  #tileAt({ offsetX: x, offsetY }) {
    const y = offsetY + this.#view.scrollTop;
    return this.#tiles.find((t) => x >= t.x && x <= t.x + t.width && y >= t.y && y <= t.y + t.height);
  }

  #move(key) {
    const tiles = this.#tiles, from = this.#chosen ?? tiles[0];
    if (!from) return false;
    const nearestInRowOf = (other) =>
      other && tiles.filter((t) => t.y === other.y)
        .reduce((best, t) => (Math.abs(t.x - from.x) < Math.abs(best.x - from.x) ? t : best));
    const moves = {
      ArrowLeft: () => tiles[from.index - 1],
      ArrowRight: () => tiles[from.index + 1],
      ArrowUp: () => nearestInRowOf(tiles.findLast((t) => t.y < from.y)),
      ArrowDown: () => nearestInRowOf(tiles.find((t) => t.y > from.y)),
      Home: () => tiles[0],
      End: () => tiles.at(-1),
    };
    if (key in moves) this.#choose(moves[key]());
    return key in moves;
  }

  #choose(tile, reveal = true) {
    if (!tile || tile === this.#chosen) return;
    this.#chosen = tile;
    if (reveal) {
      const least = tile.y + tile.height + EDGE - MAX_HEIGHT;
      this.#view.scrollTop = Math.max(Math.min(this.#view.scrollTop, tile.y - HEADING), least);
    }
    this.#onChoose(tile.node, this.#tiles.length);
    this.#draw();
  }
}
