// Elements, canvases and the tooltip. Names only ever become text nodes, never markup.

/** @typedef {Node | string} Content */

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...Content} content
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function element(tag, className, ...content) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...content);
  return made;
}

/** @type {(className: string, action: () => void, ...content: Content[]) => HTMLButtonElement} */
function button(className, action, ...content) {
  const made = element("button", className, ...content);
  made.addEventListener("click", action);
  return made;
}

/** @type {(text: string) => HTMLElement} */
const muted = (text) => element("span", "muted", text);

/** A square in one of the theme's colours. @type {(colour: string) => HTMLElement} */
function swatch(colour) {
  const square = element("span", "swatch");
  square.style.background = `var(--${colour})`;
  return square;
}

/** @type {(into: HTMLElement, entries: [colour: string, label: string][]) => void} */
function fillLegend(into, entries) {
  into.replaceChildren(
    ...entries.map(([colour, label]) => element("span", "", swatch(colour), label)),
  );
}

/** A stacked bar. @type {(parts: [colour: string, value: number][], whole: number) => HTMLElement} */
function meter(parts, whole) {
  const bar = element("div", "meter");
  for (const [colour, value] of parts.filter(([, value]) => value > 0)) {
    const part = bar.appendChild(element("span", ""));
    part.style.width = `${(100 * value) / whole}%`;
    part.style.background = `var(--${colour})`;
  }
  return bar;
}

/** @type {(title: string, note: string, ...content: Content[]) => HTMLElement} */
function panel(title, note, ...content) {
  return element("section", "panel", element("h2", "", title, muted(note)), ...content);
}

/** Reads the theme's values, each once. @returns {(name: string) => string} */
function readTheme() {
  const style = getComputedStyle(document.documentElement);
  /** @type {Record<string, string>} */
  const known = {};
  return (name) => (known[name] ??= style.getPropertyValue(`--${name}`).trim());
}

/**
 * Sizes and clears a canvas, for drawing in CSS pixels.
 * @type {(canvas: HTMLCanvasElement, width: number, height: number) => CanvasRenderingContext2D}
 */
function blankCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return pen;
}

/** Shortens a label to fit. @type {(pen: CanvasRenderingContext2D, text: string, width: number) => string} */
function fitText(pen, text, width) {
  // No glyph is under 2 pixels wide, so a longer name need not be measured whole.
  const letters = [...text.slice(0, width / 2)];
  let measured = pen.measureText(letters.join("")).width;
  if (measured <= width && text.length <= width / 2) return text;
  for (let kept = letters.length; kept >= 2;) {
    const label = `${letters.slice(0, kept).join("")}…`;
    measured = pen.measureText(label).width;
    if (measured <= width) return label;
    kept = Math.min(kept - 1, Math.ceil((kept * width) / measured));
  }
  return "";
}

/** A tall drawing on a canvas no larger than the visible part of its scrolling box. */
class ScrolledCanvas {
  /** @param {HTMLElement} box @param {() => void} draw */
  constructor(box, draw) {
    this.box = box;
    this.canvas = /** @type {HTMLCanvasElement} */ (box.querySelector("canvas"));
    box.addEventListener("scroll", draw);
    box.addEventListener("scroll", hideTooltip);
    new ResizeObserver(() => box.clientWidth && requestAnimationFrame(draw)).observe(box);
  }

  /** Returns a pen whose origin is the top of the whole drawing. @param {number} height */
  begin(height) {
    /** @type {HTMLElement} */ (this.canvas.parentElement).style.height = `${height}px`;
    const pen = blankCanvas(
      this.canvas,
      this.box.clientWidth,
      Math.min(height, this.box.clientHeight),
    );
    pen.translate(0, -Math.round(this.box.scrollTop));
    return pen;
  }

  /** The first visible row, and the one past the last. @param {number} rowHeight */
  visibleRows(rowHeight) {
    const top = this.box.scrollTop;
    return [Math.floor(top / rowHeight), Math.ceil((top + this.box.clientHeight) / rowHeight)];
  }

  /** @param {MouseEvent} event */
  locate(event) {
    const { left, top } = this.box.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top + this.box.scrollTop };
  }
}

/** Brings a row to the middle of a box, unless it is in sight. @type {(box: HTMLElement, top: number, height: number) => void} */
function scrollToRow(box, top, height) {
  if (top < box.scrollTop || top + height > box.scrollTop + box.clientHeight)
    box.scrollTop = top - box.clientHeight / 2;
}

/** Shows lines beside the pointer; none hides the tooltip. @type {(event: MouseEvent, lines: Content[]) => void} */
function showTooltip(event, lines) {
  const tip = byId("tooltip");
  tip.hidden = lines.length === 0;
  tip.replaceChildren(...lines.map((line) => element("div", "", line)));
  const below = event.clientY + 18;
  const top =
    below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 10;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.max(4, top)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}
