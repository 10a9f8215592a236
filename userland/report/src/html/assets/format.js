// Numbers as people read them.

const WHOLE_NUMBER = new Intl.NumberFormat("en-US");

/** @type {(count: number, noun: string, plural?: string) => string} */
function counted(count, noun, plural = `${noun}s`) {
  return `${WHOLE_NUMBER.format(count)} ${count === 1 ? noun : plural}`;
}

/** @type {(ns: number) => string} */
function duration(ns) {
  const seconds = Math.floor(ns / 1e9);
  if (seconds >= 3600)
    return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  if (seconds >= 600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  if (ns >= 999.5e6) return `${(ns / 1e9).toPrecision(3)} s`;
  if (ns >= 999.5e3) return `${Number((ns / 1e6).toPrecision(3))} ms`;
  return ns ? `${Number((ns / 1e3).toPrecision(3))} µs` : "0 s";
}

/** A moment in the run, precise enough to tell it from one `step` away. @type {(ns: number, step: number) => string} */
function moment(ns, step) {
  const decimals = Math.min(6, Math.max(0, Math.ceil(9 - Math.log10(step) - 1e-9)));
  return `${(ns / 1e9).toFixed(decimals)} s`;
}

/** @type {(part: number, whole: number) => string} */
function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** @type {(path: string) => string} */
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);
