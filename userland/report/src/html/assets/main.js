// The page's state, its controls, and the one function that brings every view up to date.

/** @type {Filter} */
const filter = { range: null, side: "all", process: null, thread: null, hidesIdle: false };
let selected = select(filter);
/** What the search box matches. @type {{names: boolean[], counts: NodeCounts} | null} */
let found = null;

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const timeline = new Timeline();
const flame = new FlameGraph(byId("view-flame"));
const [callTree, invertedTree] = [
  new Tree(byId("view-tree"), false),
  new Tree(byId("view-inverted"), true),
];

/** @type {Record<string, {title: string, show: (box: HTMLElement) => void, reveal?: (names: boolean[]) => void}>} */
const VIEWS = {
  summary: { title: "Summary", show: showSummary },
  flame: { title: "Flame graph", show: () => flame.show(), reveal: (names) => flame.reveal(names) },
  tree: {
    title: "Call tree",
    show: () => callTree.show(),
    reveal: (names) => callTree.reveal(names),
  },
  inverted: {
    title: "Inverted",
    show: () => invertedTree.show(),
    reveal: (names) => invertedTree.reveal(names),
  },
  blocked: { title: "Findings", show: showBlocked },
};
let view = "summary";

/** @param {Partial<Filter>} changes */
function change(changes) {
  Object.assign(filter, changes);
  selected = select(filter);
  timeline.show();
  search();
}

function search() {
  found = null;
  searchBox.ariaInvalid = "false";
  try {
    const names = searchBox.value ? matchNames(searchBox.value) : null;
    found = names && { names, counts: passingThrough(selected, names) };
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    searchBox.ariaInvalid = "true";
  }
  refresh();
}

/** Shows one function in the flame graph. @param {number} name */
function searchFor(name) {
  searchBox.value = `/^${literally(NAMES.text[name])}$/`;
  view = "flame";
  change({ side: "running" });
  openView(view);
}

/** @param {string} name */
function openView(name) {
  view = Object.hasOwn(VIEWS, name) ? name : "summary";
  refresh();
  revealMatch();
}

/** Scrolls to the first function that the search matches. */
function revealMatch() {
  if (found) VIEWS[view].reveal?.(found.names);
}

function readAddress() {
  const address = parseAddress(location.hash);
  view = Object.hasOwn(VIEWS, address.view) ? address.view : "summary";
  searchBox.value = address.query;
  change(address.filter);
  revealMatch();
}

function writeAddress() {
  const hash = formatAddress({ view, filter, query: searchBox.value });
  if (hash !== (location.hash || "#summary")) history.replaceState(null, "", hash);
}

function showStatus() {
  const [total, running] = [selected.all[ROOT], selected.running[ROOT]];
  const times = ` · ${timeOf(running, 0)} running · ${timeOf(0, total - running)} waiting`;
  byId("total").replaceChildren(
    element("b", "", counted(total, "sample")),
    muted(total ? times : ""),
  );
  const matched = found?.counts.all[ROOT] ?? 0;
  byId("matched").textContent = found
    ? `${counted(matched, "sample")} matched, ${percent(matched, total)}`
    : "";

  /** @type {(text: string, clear: () => void) => HTMLElement} */
  const chip = (text, clear) => button("chip", clear, `× ${text}`);
  const { range, process, thread } = filter;
  const chips = [
    range && chip(rangeLabel(range), () => change({ range: null })),
    process !== null && chip(`process ${processLabel(process)}`, () => change({ process: null })),
    thread !== null && chip(`thread ${threadLabel(thread)}`, () => change({ thread: null })),
    view === "flame" &&
      flame.focus.node !== ROOT &&
      chip(`zoom: ${NAMES.text[NODES.name[flame.focus.node]]}`, () => flame.zoom(ROOT, "all")),
  ];
  byId("chips").replaceChildren(...chips.filter((made) => made instanceof HTMLElement));

  const findings = keptFindings().filter(({ kind }) => kind !== "routine");
  const badge = element(
    "span",
    findings.some(({ kind }) => kind === "deadlock") ? "badge danger" : "badge",
    `${findings.length}`,
  );
  byId("tab-blocked").replaceChildren(VIEWS.blocked.title, findings.length ? badge : "");
}

function refresh() {
  if (!selected[flame.focus.side][flame.focus.node]) flame.focus = { node: ROOT, side: "all" };
  for (const name in VIEWS) {
    byId(`tab-${name}`).ariaSelected = `${name === view}`;
    byId(`view-${name}`).hidden = name !== view;
  }
  for (const side of byId("states").children)
    side.ariaPressed = `${side.id === `state-${filter.side}`}`;
  byId("flame-legend").hidden = view !== "flame";
  /** @type {HTMLInputElement} */ (byId("idle").firstElementChild).checked = filter.hidesIdle;
  writeAddress();
  showStatus();
  VIEWS[view].show(byId(`view-${view}`));
}

/** @param {boolean} isDark */
function applyTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light" : "Dark";
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  applyTheme(isDark);
  timeline.show();
  refresh();
}

/** Escape undoes the narrowest thing in force. @param {KeyboardEvent} event */
function pressKey(event) {
  if (event.key === "/" && event.target !== searchBox) {
    event.preventDefault();
    searchBox.select();
  } else if (event.key === "Escape" && searchBox.value) {
    searchBox.value = "";
    search();
  } else if (event.key === "Escape" && view === "flame" && flame.focus.node !== ROOT) {
    flame.zoom(ROOT, "all");
  } else if (event.key === "Escape") {
    change({ range: null, side: "all", process: null, thread: null, hidesIdle: false });
  }
}

function start() {
  byId("title").textContent = RECORDING.title;
  byId("facts").textContent = RECORDING.facts.join("  ·  ");
  byId("timeline").hidden = THREADS.length === 0;
  for (const [name, { title }] of Object.entries(VIEWS)) {
    byId("tabs").append(
      Object.assign(
        button("", () => openView(name), title),
        { id: `tab-${name}`, role: "tab" },
      ),
    );
  }
  for (const side of /** @type {Side[]} */ (["all", "running", "waiting"])) {
    byId("states").append(
      Object.assign(
        button("", () => change({ side }), side),
        { id: `state-${side}` },
      ),
    );
  }
  fillLegend(byId("flame-legend"), [
    ["box-user", "user"],
    ["box-kernel", "kernel"],
    ["box-user-waiting", "user, waiting"],
    ["box-kernel-waiting", "kernel, waiting"],
  ]);
  byId("idle").hidden = !ACTIVITIES.some(({ state }) => state === "idle");
  byId("idle").addEventListener("change", () => change({ hidesIdle: !filter.hidesIdle }));
  searchBox.addEventListener("input", () => {
    search();
    if (found && (view === "summary" || view === "blocked")) openView("flame");
    else revealMatch();
  });
  addEventListener("keydown", pressKey);
  addEventListener("hashchange", readAddress);
  byId("tracks").addEventListener("keydown", pressOnTimeline);

  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
  byId("theme").addEventListener("click", () =>
    setTheme(document.documentElement.dataset.theme !== "dark"),
  );
  applyTheme(prefersDark.matches);
  readAddress();
}

start();
