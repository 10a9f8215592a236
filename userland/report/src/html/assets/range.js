// Choosing a time range with the keyboard.

/** The arrow keys move by one part in this many of the time that the timeline shows. */
const RANGE_STEPS = 20;

/**
 * The range after an arrow key. The first key picks one step at the edge where it starts; later
 * ones move the range, or with Shift only its end.
 * @type {(range: TimeRange | null, shown: TimeRange, direction: -1 | 1, endOnly: boolean) => TimeRange}
 */
function steppedRange(range, shown, direction, endOnly) {
  const step = Math.ceil((shown.to - shown.from) / RANGE_STEPS);
  if (!range || (range.from <= shown.from && range.to >= shown.to && !endOnly)) {
    return direction > 0
      ? { from: shown.from, to: shown.from + step }
      : { from: shown.to - step, to: shown.to };
  }
  const { from, to } = range;
  if (endOnly)
    return { from, to: Math.min(shown.to, Math.max(from + step, to + direction * step)) };
  const shift = Math.max(shown.from - from, Math.min(shown.to - to, direction * step));
  return { from: from + shift, to: to + shift };
}

/** @param {KeyboardEvent} event */
function pressOnTimeline(event) {
  const direction = event.key === "ArrowRight" ? 1 : event.key === "ArrowLeft" ? -1 : 0;
  if (!direction || NS.end <= NS.start) return;
  event.preventDefault();
  change({ range: steppedRange(filter.range, timeline.window, direction, event.shiftKey) });
}
