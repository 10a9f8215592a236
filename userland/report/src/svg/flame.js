// Zoom and search for the SVG flame graph, which is complete without them.

/** @type {(id: string) => Element} */
const byId = (id) => /** @type {Element} */ (document.getElementById(id));

const boxes = [...byId("boxes").children].map((group) => {
  const [title, rect, label] = group.children;
  const [x, y, width] = ["x", "y", "width"].map((name) => Number(rect.getAttribute(name)));
  const tooltip = title.textContent ?? "";
  return {
    group,
    rect,
    label,
    x,
    y,
    width,
    name: tooltip.slice(0, tooltip.lastIndexOf(" (")),
  };
});
const LETTER = Number(byId("boxes").getAttribute("data-letter"));
/** Edges are written to three decimals. */
const ROUNDING = 0.002;
const [root] = boxes;

/** @param {typeof root} focus */
function zoom(focus) {
  const scale = root.width / focus.width;
  for (const box of boxes) {
    const left = Math.max(box.x, focus.x);
    const overlap = Math.min(box.x + box.width, focus.x + focus.width) - left;
    box.group.setAttribute("display", overlap > ROUNDING ? "inline" : "none");
    if (overlap <= ROUNDING) continue;
    const x = root.x + (left - focus.x) * scale;
    const room = Math.floor((overlap * scale - 7) / LETTER);
    const letters = [...box.name];
    box.rect.setAttribute("x", `${x}`);
    box.rect.setAttribute("width", `${overlap * scale}`);
    box.label.setAttribute("x", `${x + 4}`);
    box.label.textContent =
      letters.length <= room ? box.name : room < 3 ? "" : `${letters.slice(0, room - 1).join("")}…`;
  }
}

/** Fades the boxes whose names lack the text. @param {string} text */
function search(text) {
  let [matched, past] = [0, 0];
  for (const box of boxes) {
    const matches = box !== root && box.name.toLowerCase().includes(text.toLowerCase());
    box.group.classList.toggle("faded", text !== "" && !matches);
    // Boxes come in preorder, so one that begins inside the last match is counted already.
    if (matches && box.x >= past - ROUNDING)
      [matched, past] = [matched + box.width, box.x + box.width];
  }
  byId("search").textContent = text
    ? `${text}: ${((100 * matched) / root.width).toFixed(1)}% of the width`
    : "Search";
}

function ask() {
  search(prompt("Show the functions whose names contain:") ?? "");
}

for (const box of boxes) box.group.addEventListener("click", () => zoom(box));
if (root) {
  byId("hint").textContent = "Click a box to zoom in, and the top one to zoom out.";
  search("");
  byId("search").addEventListener("click", ask);
  addEventListener("keydown", (event) => {
    if (event.key === "/") ask();
    if (event.key !== "Escape") return;
    search("");
    zoom(root);
  });
}
