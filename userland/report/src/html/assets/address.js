// The view, the filters and the search are in the address, so a reload or a link keeps them.
// It reads `#VIEW`, or `#VIEW?from=NS&to=NS&state=running&process=0&thread=3&idle=hide&q=TEXT`.

/** @typedef {{view: string, filter: Filter, query: string}} Address */

/** @type {(address: Address) => string} */
function formatAddress({ view, filter, query }) {
  const fields = new URLSearchParams();
  if (filter.range) {
    fields.set("from", `${filter.range.from}`);
    fields.set("to", `${filter.range.to}`);
  }
  if (filter.side !== "all") fields.set("state", filter.side);
  if (filter.process !== null) fields.set("process", `${filter.process}`);
  if (filter.thread !== null) fields.set("thread", `${filter.thread}`);
  if (filter.hidesIdle) fields.set("idle", "hide");
  if (query) fields.set("q", query);
  return fields.size ? `#${view}?${fields}` : `#${view}`;
}

/** What does not fit this recording is left at its default. @type {(hash: string) => Address} */
function parseAddress(hash) {
  const [view, ...rest] = hash.slice(1).split("?");
  const fields = new URLSearchParams(rest.join("?"));
  /** @type {(name: string, end: number) => number | null} */
  const below = (name, end) => {
    const text = fields.get(name) ?? "";
    return /^\d+$/.test(text) && Number(text) < end ? Number(text) : null;
  };
  const from = Math.max(below("from", Infinity) ?? NS.start, NS.start);
  const to = Math.min(below("to", Infinity) ?? NS.end, NS.end);
  const side = fields.get("state");
  return {
    view,
    filter: {
      range: from < to && (fields.has("from") || fields.has("to")) ? { from, to } : null,
      side: side === "running" || side === "waiting" ? side : "all",
      process: below("process", PROCESSES.length),
      thread: below("thread", THREADS.length),
      hidesIdle: fields.get("idle") === "hide",
    },
    query: fields.get("q") ?? "",
  };
}
