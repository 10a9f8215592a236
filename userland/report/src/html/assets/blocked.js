// Each finding with its threads and stacks. They are found over the whole report; the filters choose among them.

/** How many findings, and threads in one wait, are shown before the reader asks for more. */
const FINDINGS_PAGE = 50;
const WAITERS_SHOWN = 6;

/** @type {(thread: number, activity: number | null, range: TimeRange) => boolean} */
function didDuring(thread, activity, range) {
  for (let event = THREADS[thread].firstEvent; event < THREADS[thread].endEvent; event++) {
    if (EVENTS.activity[event] === activity && samplesIn(event, range)) return true;
  }
  return false;
}

/** The findings that a kept thread has a part in, and whose waits fall in the range. @returns {Finding[]} */
function keptFindings() {
  const { range } = filter;
  /** @type {(link: Link) => boolean} */
  const isInRange = ({ who }) =>
    !range ||
    who.some(({ thread, activity }) => thread === null || didDuring(thread, activity, range));
  return RECORDING.findings.filter(
    ({ kind, links }) =>
      links.some(({ who }) =>
        who.some(({ thread }) => thread !== null && keepsThread(filter, thread)),
      ) && (kind === "deadlock" ? links.every(isInRange) : isInRange(links[0])),
  );
}

/** A fold whose content is made when it first opens. @type {(summary: Content, make: () => Content[]) => HTMLElement} */
function fold(summary, make) {
  const details = element("details", "", element("summary", "", summary));
  details.addEventListener("toggle", () => details.append(...make()), { once: true });
  return details;
}

/** @type {(link: Link) => HTMLElement} */
function linkItem({ who, state, lines, stack }) {
  /** @type {(one: Link["who"][0]) => HTMLElement} */
  const named = ({ text, thread }) =>
    element(
      "div",
      "",
      thread === null
        ? element("b", "", text)
        : button("link", () => change({ thread, process: null }), text),
    );
  const item = element(
    "li",
    "",
    swatch(state ?? "line"),
    ...who.slice(0, WAITERS_SHOWN).map(named),
  );
  const rest = who.slice(WAITERS_SHOWN);
  if (rest.length)
    item.append(
      fold(counted(rest.length, "more thread"), () => [element("div", "", ...rest.map(named))]),
    );
  item.append(...lines.map((line) => element("div", "", line)));
  // The innermost user frames say more about a program's wait than the scheduler's do.
  const user = stack.filter((name) => NAMES.space[name] === "user");
  const preview = (user.length ? user : stack).slice(0, 8).map((name) => NAMES.text[name]);
  if (stack.length)
    item.append(fold(element("span", "code", preview.join(" ← ")), () => [stackList(stack)]));
  return item;
}

/** @type {(findings: Finding[]) => HTMLElement[]} */
function findingPanels(findings) {
  const panels = findings.slice(0, FINDINGS_PAGE).map((finding) => {
    const { kind, title, details, links } = finding;
    const made = panel(title, "", element("ol", "chain", ...links.map(linkItem)));
    if (!isTrouble(finding) && kind !== "routine") made.lastChild?.before(detailList(details));
    made.id = `finding-${RECORDING.findings.indexOf(finding)}`;
    made.classList.toggle("danger", kind === "deadlock");
    return made;
  });
  const rest = findings.slice(FINDINGS_PAGE);
  return rest.length ? [...panels, fold(`${rest.length} more`, () => findingPanels(rest))] : panels;
}

/** @param {HTMLElement} box */
function showBlocked(box) {
  const findings = keptFindings();
  const routine = findings.filter(({ kind }) => kind === "routine");
  box.replaceChildren(...findingPanels(findings.filter(({ kind }) => kind !== "routine")));
  if (!box.children.length) box.append(element("p", "empty", "No finding in this selection."));
  if (routine.length)
    box.append(fold(counted(routine.length, "routine wait"), () => findingPanels(routine)));
}
