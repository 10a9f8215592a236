// The summary: the findings, then where the time on CPU went within the filters.

const SUMMARY_ROWS = 10;
/** @type {State[]} */
const MODES = ["user", "system", "interrupt", "idle"];

/** Samples for each of MODES. @typedef {number[]} Shares */

/** @type {(headings: string[], classes: string[], rows: Content[][]) => HTMLElement} */
function table(headings, classes, rows) {
  /** @type {(tag: "th" | "td", cells: Content[]) => HTMLElement} */
  const line = (tag, cells) =>
    element("tr", "", ...cells.map((cell, column) => element(tag, classes[column], cell)));
  return element("table", "", line("th", headings), ...rows.map((cells) => line("td", cells)));
}

/** @type {(names: number[]) => HTMLElement} */
function stackList(names) {
  const lines = names.map((name) => {
    const line = element(
      "li",
      "",
      swatch(boxColour(name, "running")),
      NAMES.text[name],
      muted(` ${baseName(imageOf(name))}`),
    );
    line.title = NAMES.text[name];
    return line;
  });
  return element("ol", "stack code", ...lines);
}

/** @type {(shares: Shares, whole: number) => HTMLElement} */
const modeMeter = (shares, whole) =>
  meter(
    MODES.map((mode, index) => [mode, shares[index]]),
    whole,
  );

/** The samples on a CPU, added up in each way that the summary shows. */
function tally() {
  /** @type {Map<number | null, Shares>} */
  const cpus = new Map(RECORDING.cpus.map((cpu) => [cpu, [0, 0, 0, 0]]));
  /** @type {Map<string, Shares>} */
  const jails = new Map(PROCESSES.map(({ jail }) => [jail ?? "host", [0, 0, 0, 0]]));
  /** @type {Map<number, Shares>} */
  const processes = new Map();
  const self = new Float64Array(NODE_COUNT);
  /** @type {<Key>(rows: Map<Key, Shares>, key: Key, state: State) => void} */
  const add = (rows, key, state) => {
    const shares = rows.get(key) ?? [0, 0, 0, 0];
    shares[MODES.indexOf(state)]++;
    rows.set(key, shares);
  };
  eachKeptEvent(filter, (event, _, { process }) => {
    const { state, cpu } = ACTIVITIES[EVENTS.activity[event]];
    if (cpu === null) return;
    add(cpus, cpu, state);
    add(jails, PROCESSES[process].jail ?? "host", state);
    if (state === "idle") return;
    add(processes, process, state);
    self[EVENTS.node[event]]++;
  });
  return { cpus, jails, processes, self };
}

/** Each function's own samples, and those with it anywhere in the stack. @param {Float64Array} self */
function countFunctions(self) {
  const below = withDescendants(self);
  /** @type {Map<number, {name: number, own: number, total: number, past: number}>} */
  const functions = new Map();
  for (let node = 0; node < NODE_COUNT; node++) {
    const name = NODES.name[node];
    if (!below[node] || NAMES.space[name] === "other") continue;
    let row = functions.get(name);
    if (!row) functions.set(name, (row = { name, own: 0, total: 0, past: 0 }));
    row.own += self[node];
    // A recursive call lies within the outer one, which has counted it.
    if (node >= row.past) [row.total, row.past] = [row.total + below[node], PAST[node]];
  }
  return [...functions.values()];
}

/** @type {(title: string, rows: [string, Shares][], slots: number, withRest: boolean) => HTMLElement} */
function sharesPanel(title, rows, slots, withRest) {
  const cells = rows.map(([label, shares]) => {
    const whole = Math.max(slots, sum(shares));
    const counts = withRest ? [...shares, whole - sum(shares)] : shares;
    return [label, ...counts.map((count) => percent(count, whole)), modeMeter(shares, whole)];
  });
  const modes = withRest ? [...MODES, "other"] : MODES;
  const classes = ["", ...modes.map(() => "figure"), "gauge"];
  const note = withRest ? "other is time that was not sampled or is filtered out" : "of all CPUs";
  return panel(title, note, element("div", "stack", table(["", ...modes, ""], classes, cells)));
}

/** @type {(functions: ReturnType<typeof countFunctions>, by: "own" | "total", busy: number) => HTMLElement} */
function functionsPanel(functions, by, busy) {
  const top = functions.filter((row) => row[by]).sort((a, b) => b[by] - a[by] || b.own - a.own);
  const rows = top.slice(0, SUMMARY_ROWS).map(({ name, own, total }) => {
    const link = button(
      "link",
      () => searchFor(name),
      NAMES.text[name],
      muted(` ${NAMES.line[name] ?? baseName(imageOf(name))}`),
    );
    link.title = NAMES.text[name];
    const colour = NAMES.space[name] === "kernel" ? "system" : "user";
    return [
      link,
      percent(own, busy),
      percent(total, busy),
      meter([[colour, by === "own" ? own : total]], top[0][by]),
    ];
  });
  const title = `Top functions by ${by === "own" ? "self" : "total"} time`;
  return panel(
    title,
    "on CPU",
    table(["", "self", "total", ""], ["", "figure", "figure", "gauge"], rows),
  );
}

/** @type {(processes: Map<number, Shares>, busy: number) => HTMLElement} */
function processesPanel(processes, busy) {
  const top = [...processes].sort((a, b) => sum(b[1]) - sum(a[1])).slice(0, SUMMARY_ROWS);
  const rows = top.map(([process, shares]) => [
    button(
      "link",
      () => change({ process, thread: null }),
      PROCESSES[process].name,
      muted(` ${PROCESSES[process].pid}`),
    ),
    timeOf(sum(shares), 0),
    percent(sum(shares), busy),
    modeMeter(shares, busy),
  ]);
  return panel(
    "Busiest processes",
    "on CPU",
    table(["", "time", "share", ""], ["", "figure", "figure", "gauge"], rows),
  );
}

/** @type {(self: Float64Array, busy: number) => HTMLElement} */
function heaviestPanel(self, busy) {
  let heaviest = ROOT;
  for (let node = 0; node < NODE_COUNT; node++) if (self[node] > self[heaviest]) heaviest = node;
  const process = NAMES.text[NODES.name[lineage(heaviest).at(-2) ?? ROOT]];
  const note = `${percent(self[heaviest], busy)} in ${process}, innermost first`;
  return panel("Heaviest stack", note, stackList(stackOf(heaviest)));
}

/** @returns {HTMLElement[]} */
function notesPanel() {
  const notes = RECORDING.notices.map((text) => element("li", "", text));
  return notes.length ? [panel("Losses and limits", "", element("ul", "notes", ...notes))] : [];
}

/** @param {HTMLElement} box */
function showSummary(box) {
  const { cpus, jails, processes, self } = tally();
  const { from, to } = filter.range ?? WHOLE_RUN;
  const slots = Math.floor((to - from) / NS.sample);
  const busy = sum([...processes.values()].map(sum));
  const shares = [
    sharesPanel(
      "CPUs",
      [...cpus].map(([cpu, row]) => [`CPU ${cpu}`, row]),
      slots,
      true,
    ),
  ];
  if (PROCESSES.some(({ jail }) => jail !== null))
    shares.push(sharesPanel("Jails", [...jails], slots * cpus.size, false));
  /** @type {(...panels: HTMLElement[]) => HTMLElement} */
  const column = (...panels) => element("div", "column", ...panels);
  const functions = countFunctions(self);
  const columns = busy
    ? [
        column(processesPanel(processes, busy), ...shares),
        column(functionsPanel(functions, "own", busy), functionsPanel(functions, "total", busy)),
        column(...notesPanel(), heaviestPanel(self, busy)),
      ]
    : [
        column(
          element("p", "empty", "No thread in this selection was busy on a CPU."),
          ...notesPanel(),
        ),
      ];
  box.replaceChildren(findingsPanel(), element("div", "panels", ...columns));
}
