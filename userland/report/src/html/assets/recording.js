// The recording, as html/data.rs writes it, and the indexes made from it once.

/**
 * @typedef {"user" | "system" | "interrupt" | "idle" | "runnable" | "sleeping" | "blocked" | "uninterruptible" | "stopped"} State
 * @typedef {{state: State, text: string, cpu: number | null}} Activity A `cpu` means running.
 * @typedef {{pid: number, name: string, jail: string | null}} Process
 * @typedef {{tid: number, name: string, process: number, firstEvent: number, endEvent: number}} Thread
 *
 * @typedef {object} Link A place in a chain: threads in one wait, or what the chain ends in.
 * @property {{text: string, thread: number | null, activity: number | null}[]} who
 * @property {State | null} state
 * @property {string[]} lines
 * @property {number[]} stack Names, innermost first.
 *
 * @typedef {object} Finding
 * @property {"deadlock" | "chain" | "long-wait" | "waiting" | "spinning" | "serial" | "cpu-queue" | "running" | "routine"} kind
 * @property {boolean} isRanked Whether the summary has it.
 * @property {string} title
 * @property {{depth: number, text: string}[]} details
 * @property {Link[]} links
 *
 * @typedef {object} Recording
 * @property {string} title
 * @property {string[]} facts
 * @property {string[]} opening
 * @property {string[]} idle
 * @property {string[]} notices
 * @property {{start: number, end: number, round: number, sample: number, achieved: number}} ns
 * @property {{at: number, text: string}[]} gaps Where a store has time left out.
 * @property {number[]} cpus
 * @property {string[]} images
 * @property {{text: string[], space: ("user" | "kernel" | "other")[], image: number[], line: Record<number, string>}} names
 * @property {{depth: number[], name: number[]}} nodes The call tree in preorder: root, process, functions.
 * @property {Process[]} processes
 * @property {Thread[]} threads
 * @property {Activity[]} activities
 * @property {{gap: number[], rounds: number[], node: number[], activity: number[]}} events
 *   By thread, then time. `gap` is the time since the thread's last event; a running sample has no rounds.
 * @property {Finding[]} findings
 */

/** @type {Recording} */
const RECORDING = JSON.parse(byId("recording").textContent ?? "");
const { ns: NS, names: NAMES, nodes: NODES, events: EVENTS } = RECORDING;
const { processes: PROCESSES, threads: THREADS, activities: ACTIVITIES } = RECORDING;

const ROOT = 0;
const PROCESS_DEPTH = 1;
const NODE_COUNT = NODES.depth.length;

const PARENT = new Int32Array(NODE_COUNT).fill(-1);
/** The first node past each node's descendants. */
const PAST = new Int32Array(NODE_COUNT).fill(NODE_COUNT);
for (let node = 1; node < NODE_COUNT; node++) {
  let above = node - 1;
  for (; NODES.depth[above] >= NODES.depth[node]; above = PARENT[above]) PAST[above] = node;
  PARENT[node] = above;
}

/** When each event begins, in nanoseconds since the run began. */
const START = new Float64Array(EVENTS.gap.length);
for (const { firstEvent, endEvent } of THREADS) {
  for (let event = firstEvent, time = 0; event < endEvent; event++)
    START[event] = time += EVENTS.gap[event];
}

/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {(name: number) => string} */
const imageOf = (name) => RECORDING.images[NAMES.image[name]];

/** @type {(parent: number) => number[]} */
function children(parent) {
  const nodes = [];
  for (let node = parent + 1; node < PAST[parent]; node = PAST[node]) nodes.push(node);
  return nodes;
}

/** A node and those above it, the root last. @type {(node: number) => number[]} */
function lineage(node) {
  const nodes = [];
  for (; node >= 0; node = PARENT[node]) nodes.push(node);
  return nodes;
}

/** The names of a node's stack, innermost first. @type {(node: number) => number[]} */
const stackOf = (node) =>
  lineage(node)
    .slice(0, -2)
    .map((frame) => NODES.name[frame]);

/** @type {(process: number) => string} */
const processLabel = (process) => `${PROCESSES[process].name} ${PROCESSES[process].pid}`;

/** @type {(thread: number) => string} */
const threadLabel = (thread) => `${THREADS[thread].name} ${THREADS[thread].tid}`.trim();

/** The time that running and waiting samples stand for. @type {(running: number, waiting: number) => string} */
const timeOf = (running, waiting) => duration(running * NS.achieved + waiting * NS.sample);
