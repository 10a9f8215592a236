// The flame graph. Under each process, the stacks that ran come first and those that waited after.

const BOX_HEIGHT = 19;
/** In pixels. Narrower boxes are drawn together as one pale strip, without what they call. */
const NARROWEST_BOX = 0.4;

/** @typedef {{node: number, side: Side, x: number, width: number, isStrip?: boolean}} Box */

/** @type {(name: number, side: Side) => string} */
function boxColour(name, side) {
  const space = NAMES.space[name];
  return space === "other" ? "box-other" : `box-${space}${side === "waiting" ? "-waiting" : ""}`;
}

class FlameGraph {
  /** @param {HTMLElement} box */
  constructor(box) {
    /** The box that fills the width. @type {{node: number, side: Side}} */
    this.focus = { node: ROOT, side: "all" };
    /** @type {Box[][]} */
    this.rows = [];
    /** The width for which the rows were placed. */
    this.laidOutFor = 0;
    this.surface = new ScrolledCanvas(box, () => this.draw());
    const { canvas } = this.surface;
    canvas.addEventListener("mousemove", (event) => this.hover(event));
    canvas.addEventListener("mouseleave", hideTooltip);
    canvas.addEventListener("click", (event) => {
      const hit = this.boxAt(event);
      if (hit && !hit.isStrip) this.zoom(hit.node, hit.side);
    });
  }

  /** @param {number} node @param {Side} side */
  zoom(node, side) {
    this.focus = { node, side };
    hideTooltip();
    refresh();
  }

  /** Places the boxes, in fractions of the width. */
  layOut() {
    const { node, side } = this.focus;
    const narrowest = NARROWEST_BOX / this.surface.box.clientWidth;
    this.rows = lineage(node)
      .reverse()
      .map((above) => [
        { node: above, side: NODES.depth[above] > PROCESS_DEPTH ? side : "all", x: 0, width: 1 },
      ]);
    for (let row = this.rows[this.rows.length - 1]; row.length;) {
      /** @type {Box[]} */
      const next = [];
      for (const parent of row.filter(({ isStrip }) => !isStrip)) {
        /** @type {Side[]} */
        const sides =
          NODES.depth[parent.node] === PROCESS_DEPTH ? ["running", "waiting"] : [parent.side];
        let x = parent.x;
        for (const childSide of sides) {
          /** @type {Box | null} */
          let strip = null;
          for (const child of children(parent.node)) {
            const width = selected[childSide][child] / selected[side][node];
            if (width >= narrowest) {
              next.push({ node: child, side: childSide, x, width });
              strip = null;
            } else if (strip) {
              strip.width += width;
            } else if (width) {
              next.push((strip = { node: child, side: childSide, x, width, isStrip: true }));
            }
            x += width;
          }
        }
      }
      this.rows.push((row = next.filter(({ width }) => width >= narrowest)));
    }
    this.laidOutFor = this.surface.box.clientWidth;
  }

  show() {
    this.laidOutFor = 0;
    this.draw();
  }

  /** Scrolls to the widest box of the marked names. @param {boolean[]} names */
  reveal(names) {
    let [widest, top] = [0, 0];
    this.rows.forEach((row, index) => {
      for (const { node, width, isStrip } of row) {
        if (names[NODES.name[node]] && !isStrip && width > widest)
          [widest, top] = [width, index * BOX_HEIGHT];
      }
    });
    if (widest) scrollToRow(this.surface.box, top, BOX_HEIGHT);
  }

  draw() {
    const full = this.surface.box.clientWidth;
    if (!full) return;
    if (this.laidOutFor !== full) this.layOut();
    const pen = this.surface.begin(this.rows.length * BOX_HEIGHT);
    const theme = readTheme();
    const [first, last] = this.surface.visibleRows(BOX_HEIGHT);
    pen.font = `11.5px ${theme("sans")}`;
    this.rows.slice(first, last).forEach((row, index) => {
      const y = (first + index) * BOX_HEIGHT;
      for (const { node, side, x, width, isStrip } of row) {
        const name = NODES.name[node];
        const pixels = width * full;
        const faded = found ? !found.names[name] : NODES.depth[node] < NODES.depth[this.focus.node];
        pen.globalAlpha = faded || isStrip ? 0.25 : 1;
        pen.fillStyle = theme(boxColour(name, side));
        pen.beginPath();
        pen.roundRect(
          x * full,
          y,
          pixels > 3 ? pixels - 1 : pixels,
          BOX_HEIGHT - 1,
          pixels > 8 ? 2 : 0,
        );
        pen.fill();
        if (pixels < 26 || isStrip) continue;
        pen.globalAlpha = faded ? 0.55 : 1;
        pen.fillStyle = theme("box-text");
        pen.fillText(fitText(pen, NAMES.text[name], pixels - 9), x * full + 5, y + BOX_HEIGHT / 2);
      }
    });
  }

  /** @param {MouseEvent} event */
  boxAt(event) {
    const { x, y } = this.surface.locate(event);
    const across = x / this.surface.box.clientWidth;
    return this.rows[Math.floor(y / BOX_HEIGHT)]?.find(
      (box) => across >= box.x && across < box.x + box.width,
    );
  }

  /** @param {MouseEvent} event */
  hover(event) {
    const hit = this.boxAt(event);
    this.surface.canvas.style.cursor = hit && !hit.isStrip ? "pointer" : "";
    if (!hit) return hideTooltip();
    if (hit.isStrip)
      return showTooltip(event, ["Calls too narrow to draw. Zoom in, or use the call tree."]);
    const { node, side } = hit;
    const name = NODES.name[node];
    const count = selected[side][node];
    const running = side === "waiting" ? 0 : selected.running[node];
    const self = count - sum(children(node).map((child) => selected[side][child]));
    const figures = [
      percent(count, selected.all[ROOT]),
      counted(count, "sample"),
      timeOf(running, count - running),
    ];
    if (self) figures.push(`self ${percent(self, selected.all[ROOT])}`);
    const place = [side === "all" ? "" : `${side}, ${NAMES.space[name]}`, imageOf(name)];
    showTooltip(event, [
      element("b", "", swatch(boxColour(name, side)), NAMES.text[name]),
      figures.join(" · "),
      muted(place.filter(Boolean).join(" · ")),
    ]);
  }
}
