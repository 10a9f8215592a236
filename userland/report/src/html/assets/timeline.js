// Each thread's state over time, under a chart of the CPUs' load. A drag selects a range.

const LANE_HEIGHT = 18;
const OVERVIEW_HEIGHT = 54;
const AXIS_HEIGHT = 16;
/** In pixels. A shorter drag is a click. */
const SHORTEST_DRAG = 3;

/** From the bottom of a lane to its top. @type {State[]} */
const STATES = [
  "user",
  "system",
  "interrupt",
  "runnable",
  "uninterruptible",
  "blocked",
  "stopped",
  "sleeping",
  "idle",
];
const STATE_OF_ACTIVITY = ACTIVITIES.map(({ state }) => STATES.indexOf(state));

/** Threads by process: those in an urgent finding first, then the busiest. @returns {number[]} */
function orderLanes() {
  const busy = THREADS.map(() => 0);
  const rank = PROCESSES.map(() => ({ urgent: 0, busy: 0 }));
  THREADS.forEach(({ process, firstEvent, endEvent }, thread) => {
    for (let event = firstEvent; event < endEvent; event++)
      busy[thread] += Number(isBusy(ACTIVITIES[EVENTS.activity[event]]));
    rank[process].busy += busy[thread];
  });
  for (const { who } of RECORDING.findings
    .filter(
      (finding) =>
        finding.isRanked &&
        (isTrouble(finding) || (finding.kind === "waiting" && finding.links.length > 1)),
    )
    .flatMap(({ links }) => links)) {
    for (const { thread } of who) if (thread !== null) rank[THREADS[thread].process].urgent = 1;
  }
  return [...THREADS.keys()].sort((a, b) => {
    const [p, q] = [THREADS[a].process, THREADS[b].process];
    return (
      rank[q].urgent - rank[p].urgent || rank[q].busy - rank[p].busy || p - q || busy[b] - busy[a]
    );
  });
}

/** @type {(activity: Activity) => boolean} */
const isBusy = ({ state, cpu }) => cpu !== null && state !== "idle";

/** A sample is drawn over its whole slot, wherever in it the timer fired. @type {(event: number) => number} */
const drawnStart = (event) =>
  EVENTS.rounds[event] ? START[event] : START[event] - (START[event] % NS.sample);

/** @type {(event: number) => number} */
const drawnLength = (event) => EVENTS.rounds[event] * NS.round || NS.sample;

/**
 * How much of each of `columns` equal parts of a range the threads spent in each state.
 * @type {(threads: Thread[], range: TimeRange, columns: number, onlyBusy: boolean) => Float32Array}
 */
function occupancy(threads, { from, to }, columns, onlyBusy) {
  const cells = new Float32Array(columns * STATES.length);
  const scale = columns / (to - from);
  for (const { firstEvent, endEvent } of threads) {
    for (let event = firstEvent; event < endEvent; event++) {
      const activity = EVENTS.activity[event];
      if (onlyBusy && !isBusy(ACTIVITIES[activity])) continue;
      const left = (drawnStart(event) - from) * scale;
      const right = Math.min(columns, left + drawnLength(event) * scale);
      for (let column = Math.max(0, Math.floor(left)); column < right; column++) {
        cells[column * STATES.length + STATE_OF_ACTIVITY[activity]] +=
          Math.min(right, column + 1) - Math.max(left, column);
      }
    }
  }
  return cells;
}

class Timeline {
  constructor() {
    /** The time across the width. */
    this.window = WHOLE_RUN;
    this.lanes = orderLanes();
    /** Where the pointer went down, while it is held. @type {number | null} */
    this.anchor = null;
    this.overview = /** @type {HTMLCanvasElement} */ (byId("overview"));
    this.surface = new ScrolledCanvas(byId("lanes"), () => this.drawLanes());
    new ResizeObserver(() => requestAnimationFrame(() => this.show())).observe(byId("tracks"));
    byId("lanes").style.setProperty("--content", `${this.lanes.length * LANE_HEIGHT + 4}px`);
    const seen = new Set(ACTIVITIES.map(({ state }) => state));
    fillLegend(
      byId("timeline-legend"),
      STATES.filter((state) => seen.has(state)).map((state) => [state, state]),
    );
    for (const canvas of [this.overview, this.surface.canvas]) {
      canvas.addEventListener("pointerdown", (event) => this.press(event, canvas));
      canvas.addEventListener("pointermove", (event) => this.move(event, canvas));
      canvas.addEventListener("pointerup", (event) => this.release(event));
      canvas.addEventListener("pointercancel", () => ((this.anchor = null), this.show()));
      canvas.addEventListener("pointerleave", hideTooltip);
    }
    byId("timeline-zoom").addEventListener("click", () => {
      this.window = filter.range && filter.range !== this.window ? filter.range : WHOLE_RUN;
      this.show();
    });
    byId("timeline-toggle").addEventListener("click", () => {
      byId("lanes").hidden = !byId("lanes").hidden;
      byId("timeline-toggle").ariaExpanded = `${!byId("lanes").hidden}`;
    });
  }

  /** Where the thread names begin, and where the plot does, and its width. */
  get columns() {
    const full = byId("tracks").clientWidth;
    const left = Math.min(290, Math.round(full * 0.36));
    return { middle: Math.round(left * 0.46), left, width: Math.max(1, full - left - 18) };
  }

  /** @param {number} ns */
  xOf(ns) {
    const [{ left, width }, { from, to }] = [this.columns, this.window];
    return left + width * Math.min(1, Math.max(0, (ns - from) / (to - from)));
  }

  /** @param {number} x */
  timeAt(x) {
    const [{ left, width }, { from, to }] = [this.columns, this.window];
    return Math.round(from + (to - from) * Math.min(1, Math.max(0, (x - left) / width)));
  }

  /** @param {PointerEvent} event */
  pointerX(event) {
    return event.clientX - this.overview.getBoundingClientRect().left;
  }

  /** @param {PointerEvent} event */
  laneAt(event) {
    return this.lanes.at(Math.floor(Math.max(0, this.surface.locate(event).y) / LANE_HEIGHT));
  }

  /** @param {PointerEvent} event @returns {TimeRange | null} */
  dragged(event) {
    const x = this.pointerX(event);
    if (this.anchor === null || Math.abs(x - this.anchor) < SHORTEST_DRAG) return null;
    const [from, to] = [
      this.timeAt(Math.min(x, this.anchor)),
      this.timeAt(Math.max(x, this.anchor)),
    ];
    return from < to ? { from, to } : null;
  }

  /** @param {PointerEvent} event @param {HTMLCanvasElement} canvas */
  press(event, canvas) {
    if (event.button) return;
    const x = this.pointerX(event);
    const thread = canvas === this.overview ? undefined : this.laneAt(event);
    if (x >= this.columns.left - 8 || thread === undefined) {
      this.anchor = x;
      canvas.setPointerCapture(event.pointerId);
    } else if (x >= this.columns.middle) {
      change({ process: null, thread: filter.thread === thread ? null : thread });
    } else {
      const { process } = THREADS[thread];
      change({ thread: null, process: filter.process === process ? null : process });
    }
  }

  /** @param {PointerEvent} event @param {HTMLCanvasElement} canvas */
  move(event, canvas) {
    const x = this.pointerX(event);
    const range = this.dragged(event);
    const thread = canvas === this.overview ? undefined : this.laneAt(event);
    canvas.style.cursor =
      x >= this.columns.left ? "crosshair" : thread === undefined ? "" : "pointer";
    if (range) this.mark(range);
    if (range) showTooltip(event, [rangeLabel(range)]);
    else showTooltip(event, thread === undefined ? [] : this.describe(thread, x));
  }

  /** @param {PointerEvent} event */
  release(event) {
    if (this.anchor === null) return;
    const range = this.dragged(event);
    this.anchor = null;
    hideTooltip();
    change({ range: range ?? (this.window === WHOLE_RUN ? null : this.window) });
  }

  /** @param {number} thread @param {number} x @returns {Content[]} */
  describe(thread, x) {
    const { process, firstEvent, endEvent } = THREADS[thread];
    const heading = element("b", "", `${processLabel(process)} · ${threadLabel(thread)}`);
    const time = this.timeAt(x);
    let event = endEvent - 1;
    while (
      event >= firstEvent &&
      !(drawnStart(event) <= time && time < drawnStart(event) + drawnLength(event))
    )
      event--;
    if (x < this.columns.left || event < firstEvent) return [heading];
    const { state, text } = ACTIVITIES[EVENTS.activity[event]];
    const when = `${moment(START[event], NS.sample)}${EVENTS.rounds[event] ? `, for ${duration(drawnLength(event))}` : ""}`;
    const stack = stackOf(EVENTS.node[event]);
    const shown = stackList(stack.slice(0, 14));
    if (stack.length > 14) shown.append(element("li", "muted", `and ${stack.length - 14} more`));
    return [heading, element("span", "", swatch(state), text), muted(when), shown];
  }

  /** @param {TimeRange | null} range */
  mark(range) {
    const marker = byId("selection");
    marker.hidden = !range || range === this.window;
    if (!range) return;
    byId("plot").style.left = `${this.columns.left}px`;
    marker.style.left = `${this.xOf(range.from) - this.columns.left}px`;
    marker.style.width = `${this.xOf(range.to) - this.xOf(range.from)}px`;
  }

  show() {
    if (!filter.range) this.window = WHOLE_RUN;
    byId("timeline-zoom").hidden = !filter.range;
    byId("timeline-zoom").textContent = filter.range === this.window ? "Zoom out" : "Zoom to range";
    this.mark(filter.range);
    this.drawOverview();
    this.drawLanes();
  }

  drawOverview() {
    const { left, width } = this.columns;
    const { from, to } = this.window;
    const pen = blankCanvas(this.overview, left + width, OVERVIEW_HEIGHT);
    const theme = readTheme();
    if (to <= from) return;
    const bars = Math.max(1, Math.min(Math.floor(width / 4), Math.round((to - from) / NS.sample)));
    const cells = occupancy(
      THREADS.filter((_, thread) => keepsThread(filter, thread)),
      this.window,
      bars,
      true,
    );
    let peak = 1;
    for (let at = 0; at < cells.length; at += STATES.length)
      peak = Math.max(peak, Math.ceil(cells[at] + cells[at + 1] + cells[at + 2] - 0.3));
    const height = OVERVIEW_HEIGHT - AXIS_HEIGHT - 4;
    pen.fillStyle = theme("raised");
    pen.fillRect(left, AXIS_HEIGHT, width, height);
    this.paint(pen, theme, cells, AXIS_HEIGHT, height, peak);

    pen.font = `11px ${theme("sans")}`;
    pen.fillStyle = theme("muted");
    pen.fillText(`CPU load, up to ${counted(peak, "CPU")}`, 12, AXIS_HEIGHT + height / 2);
    const roughStep = ((to - from) * 80) / width;
    const power = 10 ** Math.floor(Math.log10(roughStep));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= roughStep) ?? 10);
    for (
      let tick = Math.ceil(from / step) * step;
      this.xOf(tick) < left + width - 44;
      tick += Math.max(step, tick * 1e-15)
    ) {
      pen.fillRect(Math.round(this.xOf(tick)), 2, 1, AXIS_HEIGHT - 2);
      pen.fillText(moment(tick, step), this.xOf(tick) + 5, 7);
    }
    pen.fillStyle = theme("text");
    for (const { at, text } of RECORDING.gaps.filter(({ at }) => at >= from && at <= to)) {
      pen.fillRect(Math.round(this.xOf(at)) - 1, AXIS_HEIGHT, 2, height);
      pen.fillText(text, this.xOf(at) + 5, AXIS_HEIGHT + 8);
    }
  }

  drawLanes() {
    const { middle, left, width } = this.columns;
    const pen = this.surface.begin(this.lanes.length * LANE_HEIGHT);
    const theme = readTheme();
    const [first, last] = this.surface.visibleRows(LANE_HEIGHT);
    pen.font = `11.5px ${theme("sans")}`;
    /** @type {(name: string, id: number, x: number, end: number, y: number) => void} */
    const label = (name, id, x, end, y) => {
      const shown = fitText(pen, name, end - x - pen.measureText(` ${id}`).width - 10);
      pen.fillStyle = theme("text");
      pen.fillText(shown, x, y + LANE_HEIGHT / 2);
      pen.fillStyle = theme("muted");
      pen.fillText(
        `${id}`,
        x + (shown ? pen.measureText(shown).width + 5 : 0),
        y + LANE_HEIGHT / 2,
      );
    };
    this.lanes.slice(first, last).forEach((index, offset) => {
      const thread = THREADS[index];
      const process = PROCESSES[thread.process];
      const y = (first + offset) * LANE_HEIGHT;
      const beginsProcess = THREADS[this.lanes[first + offset - 1]]?.process !== thread.process;
      pen.globalAlpha = 1;
      pen.fillStyle = theme("line");
      if (beginsProcess) pen.fillRect(12, y, left + width - 12, 1);
      pen.globalAlpha = keepsThread(filter, index) ? 1 : 0.35;
      if (
        beginsProcess ||
        (offset === 1 && THREADS[this.lanes[first - 1]]?.process === thread.process)
      ) {
        label(process.name, process.pid, 12, middle, y + 1);
      }
      label(thread.name, thread.tid, middle, left, y + 1);
      this.paint(
        pen,
        theme,
        occupancy([thread], this.window, width, false),
        y + 3,
        LANE_HEIGHT - 5,
        1,
      );
    });
  }

  /**
   * Stacks the states of each column; `full` of them fill the height.
   * @param {CanvasRenderingContext2D} pen @param {(name: string) => string} theme
   * @param {Float32Array} cells @param {number} top @param {number} height @param {number} full
   */
  paint(pen, theme, cells, top, height, full) {
    const { left, width } = this.columns;
    /** @type {(cell: number) => number} */
    const edge = (cell) => left + Math.round((cell / cells.length) * width);
    for (let at = 0, end = 0; at < cells.length; at = end) {
      const column = cells.subarray(at, at + STATES.length);
      do end += STATES.length;
      while (column.every((share, state) => share === cells[end + state]));
      const scale = height / Math.max(full, sum([...column]));
      let y = top + height;
      column.forEach((share, state) => {
        if (share < 1e-4) return;
        pen.fillStyle = theme(STATES[state]);
        pen.fillRect(edge(at), (y -= share * scale), edge(end) - edge(at), share * scale);
      });
    }
  }
}

/** @type {(range: TimeRange) => string} */
function rangeLabel({ from, to }) {
  const step = (to - from) / 100;
  return `${moment(from, step)} to ${moment(to, step)} (${duration(to - from)})`;
}
