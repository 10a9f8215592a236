// What the filters keep. The counting follows select.rs, so a range here equals --from and --to.

/** @typedef {{from: number, to: number}} TimeRange In nanoseconds since the run began. */
/** @typedef {"all" | "running" | "waiting"} Side */

/**
 * @typedef {object} Filter
 * @property {TimeRange | null} range
 * @property {Side} side
 * @property {number | null} process
 * @property {number | null} thread
 * @property {boolean} hidesIdle
 */

/** Samples for each node: with its descendants by side, and of the node alone.
 * @typedef {Record<Side | "self" | "selfRunning", Float64Array>} NodeCounts */

/** @type {TimeRange} */
const WHOLE_RUN = { from: NS.start, to: NS.end };

/** @type {(event: number, range: TimeRange) => number} */
function samplesIn(event, { from, to }) {
  const start = START[event];
  if (!EVENTS.rounds[event]) return start >= from && start < to ? 1 : 0;
  const first = Math.max(start, Math.ceil(from / NS.round) * NS.round);
  const end = Math.min(
    start + EVENTS.rounds[event] * NS.round,
    Math.ceil(to / NS.round) * NS.round,
  );
  return end > first ? Math.round(end / NS.sample) - Math.round(first / NS.sample) : 0;
}

/** @type {(filter: Filter, thread: number) => boolean} */
function keepsThread(filter, thread) {
  return (
    (filter.thread ?? thread) === thread &&
    (filter.process ?? THREADS[thread].process) === THREADS[thread].process
  );
}

/** @type {(filter: Filter, visit: (event: number, count: number, thread: Thread) => void) => void} */
function eachKeptEvent(filter, visit) {
  const range = filter.range ?? WHOLE_RUN;
  const kept = ACTIVITIES.map(
    ({ state, cpu }) =>
      filter.side !== (cpu === null ? "running" : "waiting") &&
      !(filter.hidesIdle && state === "idle"),
  );
  THREADS.forEach((thread, index) => {
    if (!keepsThread(filter, index)) return;
    for (let event = thread.firstEvent; event < thread.endEvent; event++) {
      const count = kept[EVENTS.activity[event]] ? samplesIn(event, range) : 0;
      if (count) visit(event, count, thread);
    }
  });
}

/** Adds each node's own samples to all above it. @type {(self: Float64Array) => Float64Array} */
function withDescendants(self) {
  const total = self.slice();
  for (let node = NODE_COUNT - 1; node > ROOT; node--) total[PARENT[node]] += total[node];
  return total;
}

/** @type {(self: Float64Array, selfRunning: Float64Array) => NodeCounts} */
function nodeCounts(self, selfRunning) {
  const [all, running] = [withDescendants(self), withDescendants(selfRunning)];
  const waiting = all.slice();
  for (let node = 0; node < NODE_COUNT; node++) waiting[node] -= running[node];
  return { all, running, waiting, self, selfRunning };
}

/** @type {(filter: Filter) => NodeCounts} */
function select(filter) {
  const [self, selfRunning] = [new Float64Array(NODE_COUNT), new Float64Array(NODE_COUNT)];
  eachKeptEvent(filter, (event, count) => {
    self[EVENTS.node[event]] += count;
    if (!EVENTS.rounds[event]) selfRunning[EVENTS.node[event]] += count;
  });
  return nodeCounts(self, selfRunning);
}

/** A regular expression for the text itself. @type {(text: string) => string} */
const literally = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/**
 * Marks the names that hold the text, in any case, or match `/regex/`.
 * @throws {SyntaxError} If the expression is malformed.
 * @type {(query: string) => boolean[]}
 */
function matchNames(query) {
  const expression = /^\/(.+)\/$/.exec(query)?.[1];
  const pattern = expression ? new RegExp(expression) : new RegExp(literally(query), "i");
  return NAMES.text.map((text, name) => name !== NODES.name[ROOT] && pattern.test(text));
}

/** Keeps the stacks that pass through a marked name. @type {(counts: NodeCounts, names: boolean[]) => NodeCounts} */
function passingThrough(counts, names) {
  const [self, selfRunning] = [new Float64Array(NODE_COUNT), new Float64Array(NODE_COUNT)];
  for (let node = 0, past = 0; node < NODE_COUNT; node++) {
    if (node >= past && names[NODES.name[node]]) past = PAST[node];
    if (node >= past) continue;
    self[node] = counts.self[node];
    selfRunning[node] = counts.selfRunning[node];
  }
  return nodeCounts(self, selfRunning);
}
