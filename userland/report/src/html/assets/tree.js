// The call tree and its inverse. Rows are made when their parent opens, and only visible ones are in the page.

const TREE_ROW_HEIGHT = 22;
/** How far a tree opens by itself along its heaviest path. */
const OPENED_LEVELS = 48;

/**
 * @typedef {object} Row
 * @property {number} name
 * @property {number} level
 * @property {number} running Samples on a CPU.
 * @property {number} total
 * @property {number} self
 * @property {boolean} isLeaf
 * @property {boolean} [isOpen]
 * @property {() => Row[]} below Makes the rows under this one.
 */

/** Callees under callers. @type {(counts: NodeCounts, parent: number) => Row[]} */
function calleeRows(counts, parent) {
  return children(parent)
    .filter((node) => counts.all[node] > 0)
    .map((node) => ({
      name: NODES.name[node],
      level: NODES.depth[node] - 1,
      running: counts.running[node],
      total: counts.all[node],
      self: counts.self[node],
      isLeaf: counts.self[node] === counts.all[node],
      below: () => calleeRows(counts, node),
    }));
}

/**
 * Callers under callees.
 * @param {NodeCounts} counts
 * @param {[leaf: number, reached: number][]} walks Each stack, and how far up it this level is.
 * @param {number} level
 * @returns {Row[]}
 */
function callerRows(counts, walks, level) {
  /** @type {Map<number, {row: Row, onward: [number, number][]}>} */
  const groups = new Map();
  for (const [leaf, reached] of walks) {
    const name = NODES.name[reached];
    let group = groups.get(name);
    if (!group) {
      /** @type {[number, number][]} */
      const onward = [];
      const below = () => callerRows(counts, onward, level + 1);
      group = { row: { name, level, running: 0, total: 0, self: 0, isLeaf: true, below }, onward };
      groups.set(name, group);
    }
    group.row.running += counts.selfRunning[leaf];
    group.row.total += counts.self[leaf];
    if (level === 0) group.row.self += counts.self[leaf];
    if (NODES.depth[reached] > PROCESS_DEPTH) {
      group.row.isLeaf = false;
      group.onward.push([leaf, PARENT[reached]]);
    }
  }
  return [...groups.values()].map(({ row }) => row);
}

/** @type {(counts: NodeCounts) => Row[]} */
function innermostRows(counts) {
  /** @type {[number, number][]} */
  const walks = [];
  counts.self.forEach((self, node) => self > 0 && walks.push([node, node]));
  return callerRows(counts, walks, 0);
}

/** @type {(rows: Row[]) => Row[]} */
const heaviestFirst = (rows) => rows.sort((a, b) => b.total - a.total);

class Tree {
  /** @param {HTMLElement} box @param {boolean} isInverted */
  constructor(box, isInverted) {
    this.isInverted = isInverted;
    /** The rows under open parents, top to bottom. @type {Row[]} */
    this.rows = [];
    this.cursor = -1;
    /** The counts from which the rows were made. @type {NodeCounts | null} */
    this.shown = null;
    this.canvas = element("div", "");
    this.scroller = element("div", "rows", this.canvas);
    this.scroller.tabIndex = 0;
    this.scroller.role = "tree";
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(box);
    const headings = ["Share", "Time", "Samples", "Running", "Self"].map((title) =>
      element("span", "figure", title),
    );
    const title = isInverted ? "Function, then its callers" : "Process, then what it calls";
    box.append(element("div", "row head", ...headings, meter([], 1), title), this.scroller);
  }

  show() {
    const counts = found?.counts ?? selected;
    if (counts !== this.shown) {
      this.shown = counts;
      this.rows = heaviestFirst(this.isInverted ? innermostRows(counts) : calleeRows(counts, ROOT));
      this.cursor = -1;
      this.scroller.scrollTop = 0;
      if (!this.isInverted) this.openHeaviestPath(0);
    }
    this.draw();
  }

  /** @param {number} index */
  open(index) {
    const row = this.rows[index];
    if (!row || row.isLeaf || row.isOpen) return false;
    row.isOpen = true;
    this.rows = this.rows
      .slice(0, index + 1)
      .concat(heaviestFirst(row.below()), this.rows.slice(index + 1));
    return true;
  }

  /** @param {number} index */
  openHeaviestPath(index) {
    for (let at = index; at < index + OPENED_LEVELS && this.open(at);) at++;
  }

  /** Opens the heaviest path as far as a marked name, and scrolls there. @param {boolean[]} names */
  reveal(names) {
    let at = this.rows.findIndex(({ name }) => names[name]);
    // Only stacks with a match are left, so any path leads to one.
    if (at < 0)
      for (at = 0; at < this.rows.length && !names[this.rows[at].name]; at++) {
        if (!this.rows[at].isOpen && !this.open(at)) return;
      }
    this.cursor = at;
    this.draw();
    scrollToRow(this.scroller, at * TREE_ROW_HEIGHT, TREE_ROW_HEIGHT);
  }

  /** @param {number} index */
  close(index) {
    const row = this.rows[index];
    let end = index + 1;
    while (this.rows[end]?.level > row.level) end++;
    this.rows.splice(index + 1, end - index - 1);
    row.isOpen = false;
  }

  /** @param {number} index */
  toggle(index) {
    if (this.rows[index].isOpen) this.close(index);
    // A run of only children is opened at once: there is nothing to choose in it.
    else
      for (let at = index; this.open(at) && this.rows[at + 2]?.level !== this.rows[at + 1].level;)
        at++;
    this.cursor = index;
    this.draw();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const row = this.rows[this.cursor];
    if (event.key === "ArrowDown") this.cursor = Math.min(this.cursor + 1, this.rows.length - 1);
    else if (event.key === "ArrowUp") this.cursor = Math.max(this.cursor - 1, 0);
    else if (!row) return;
    else if (event.key === "Enter") this.toggle(this.cursor);
    else if (event.key === "ArrowRight") this.open(this.cursor);
    else if (event.key !== "ArrowLeft") return;
    else if (row.isOpen) this.close(this.cursor);
    else while (row.level && this.rows[this.cursor].level >= row.level) this.cursor--;
    event.preventDefault();
    const top = this.cursor * TREE_ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.scroller;
    this.scroller.scrollTop = Math.min(
      top,
      Math.max(scrollTop, top + TREE_ROW_HEIGHT - clientHeight),
    );
    this.draw();
  }

  draw() {
    this.canvas.style.height = `${this.rows.length * TREE_ROW_HEIGHT}px`;
    const first = Math.floor(this.scroller.scrollTop / TREE_ROW_HEIGHT);
    const visible = this.rows.slice(
      first,
      first + Math.ceil(this.scroller.clientHeight / TREE_ROW_HEIGHT) + 1,
    );
    this.canvas.replaceChildren(...visible.map((row, offset) => this.line(row, first + offset)));
  }

  /** @param {Row} row @param {number} index */
  line(row, index) {
    const whole = selected.all[ROOT];
    const figures = [percent(row.total, whole), timeOf(row.running, row.total - row.running)];
    for (const count of [row.total, row.running, row.self])
      figures.push(count ? WHOLE_NUMBER.format(count) : "");
    const isKernel = NAMES.space[row.name] === "kernel";
    const twisty = element("span", "twisty");
    twisty.style.marginLeft = `${row.level * 10}px`;
    const line = element(
      "div",
      "row",
      ...figures.map((text) => element("span", "figure", text)),
      meter(
        [
          [isKernel ? "system" : "user", row.running],
          [isKernel ? "box-kernel-waiting" : "box-user-waiting", row.total - row.running],
        ],
        whole,
      ),
      twisty,
      element("span", found?.names[row.name] ? "name matching" : "name", NAMES.text[row.name]),
      element("span", "image", baseName(imageOf(row.name))),
    );
    line.style.top = `${index * TREE_ROW_HEIGHT}px`;
    line.role = "treeitem";
    line.ariaLevel = `${row.level + 1}`;
    line.ariaSelected = `${index === this.cursor}`;
    if (!row.isLeaf) line.ariaExpanded = `${!!row.isOpen}`;
    line.addEventListener("click", () => getSelection()?.isCollapsed && this.toggle(index));
    return line;
  }
}
