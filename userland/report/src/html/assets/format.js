// Numbers as people read them.

const WHOLE_NUMBER = new Intl.NumberFormat("en-US");

/** @type {(count: number, noun: string, plural?: string) => string} */
function counted(count, noun, plural = `${noun}s`) {
  return `${WHOLE_NUMBER.format(count)} ${count === 1 ? noun : plural}`;
}

/** @type {(ns: number) => [size: number, name: string]} */
const unitOf = (ns) =>
  ns >= 1e9 || ns === 0
    ? [1e9, "s"]
    : ns >= 1e6
      ? [1e6, "ms"]
      : ns >= 1e3
        ? [1e3, "us"]
        : [1, "ns"];

/** The same as `duration` in words.rs. @type {(ns: number) => string} */
function duration(ns) {
  const [first] = unitOf(ns);
  const step = Math.max(1, ns < 10 * first ? first / 1000 : first / 10);
  const rounded = ns < 60e9 ? Math.round(ns / step) * step : ns;
  const [[unit, name], seconds] = [unitOf(rounded), Math.floor(rounded / 1e9)];
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours >= 24) return `${Math.floor(hours / 24)} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${rounded / unit} ${name}`;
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
