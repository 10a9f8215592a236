// The findings at the top of the summary, in the words of the text report.

/** @type {(details: Finding["details"]) => HTMLElement} */
function detailList(details) {
  const items = details.map(({ depth, text }) => {
    const item = element("li", "", text);
    item.style.marginLeft = `${depth * 18}px`;
    return item;
  });
  return element("ul", "details", ...items);
}

/** Whether something is stuck, and not merely costly. @type {(finding: Finding) => boolean} */
const isTrouble = ({ kind }) => kind === "deadlock" || kind === "chain" || kind === "long-wait";

/** Opens the view of all findings at one of them, with its stacks. @param {Finding} finding */
function showFinding(finding) {
  openView("blocked");
  const shown = byId(`finding-${RECORDING.findings.indexOf(finding)}`);
  for (const stack of shown.querySelectorAll("details"))
    stack.open ||= !!stack.querySelector(".code");
  shown.scrollIntoView({ block: "nearest" });
}

/** @returns {HTMLElement} */
function findingsPanel() {
  const ranked = keptFindings().filter(({ isRanked }) => isRanked);
  const items = ranked.map((finding) => {
    const tone = finding.kind === "deadlock" ? " danger" : isTrouble(finding) ? "" : " plain";
    return element(
      "div",
      `notice${tone}`,
      element("div", "", element("b", "", finding.title), detailList(finding.details)),
      button("link", () => showFinding(finding), "Show stacks"),
    );
  });
  const { opening, idle } = RECORDING;
  return element(
    "section",
    "findings",
    element("p", "muted", opening.join(" ")),
    ...items,
    ...idle.map((line) => element("p", "muted", line)),
  );
}
