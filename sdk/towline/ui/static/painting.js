// Paints the timeline. It is a canvas, because a run may have many thousands of bars.

import { HEAD, PAD } from "./lanes.js";
import { clipped, duration, jobName, number, percent } from "./words.js";

const TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

function tickStep(least) {
  if (least > 1) return TICKS.find((step) => step >= least) ?? Math.ceil(least / 86400) * 86400;
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((each) => each * power >= least) * power;
}

function tickLabel(time, step) {
  if (step < 1) return `${time.toFixed(Math.ceil(-Math.log10(step) - 1e-9))}s`;
  const whole = Math.round(time);
  const parts = [[Math.floor(whole / 3600), "h"], [Math.floor(whole / 60) % 60, "m"], [whole % 60, "s"]];
  return parts.filter(([value]) => value).map((each) => each.join("")).join("") || "0s";
}

/** `view` has the size in pixels, the `gutter` for names, the times `from` and `to`, and `scroll`. */
export function paint(canvas, model, view, marked) {
  const { width, height, gutter, from, to, scroll } = view;
  const style = getComputedStyle(canvas);
  const known = {};
  const colour = (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
  const x = (time) => gutter + ((time - from) / (to - from)) * (width - gutter - 16);
  const pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";

  function write(text, left, y, fill, { room = Infinity, align = "left", weight = 400, keepEnd = false, brief } = {}) {
    [pen.font, pen.fillStyle, pen.textAlign] = [`${weight} 11.5px ${style.fontFamily}`, colour(fill), align];
    if (brief && pen.measureText(text).width > room) text = brief;
    const whole = text;
    for (let kept = Math.min(text.length, 80); pen.measureText(text).width > room; kept -= 1) {
      if (kept < 4) return;
      text = keepEnd ? `…${whole.slice(-kept)}` : `${whole.slice(0, kept)}…`;
    }
    pen.fillText(text, left, y + 0.5);
  }

  function box(left, top, wide, high, fill, alpha = 1, radius = 0) {
    [pen.fillStyle, pen.globalAlpha] = [colour(fill), alpha];
    if (radius && wide > 4) {
      pen.beginPath();
      pen.roundRect(left, top, wide, high, radius);
      pen.fill();
    } else pen.fillRect(left, top, wide, high);
    pen.globalAlpha = 1;
  }

  function stroke(fill, thickness, ...lines) {
    [pen.strokeStyle, pen.lineWidth] = [colour(fill), thickness];
    pen.beginPath();
    for (const points of lines) points.forEach((point, at) => (at ? pen.lineTo(...point) : pen.moveTo(...point)));
    pen.stroke();
  }

  function within(left, top, shift, draw) {
    pen.save();
    pen.beginPath();
    pen.rect(left, top, width, height);
    pen.clip();
    pen.translate(0, shift);
    draw();
    pen.restore();
  }

  const span = (start, end) => [Math.max(x(start), gutter - 8), Math.min(x(end), width + 8)];
  const isSeen = (top, high) => top + high > scroll && top < scroll + height;
  const lanes = model.lanes.filter((lane) => isSeen(lane.top, lane.height));
  const steals = model.steals.filter(({ at }) => at >= from && at <= to);

  function axis() {
    const step = tickStep(((to - from) * 80) / (width - gutter));
    for (let tick = Math.ceil(from / step); tick * step <= to; tick += 1) {
      box(Math.round(x(tick * step)), 22, 1, height, "line", 0.6);
      write(tickLabel(tick * step, step), x(tick * step), 12, "dim", { align: "center" });
    }
  }

  function load() {
    for (const [name, fill, bottom] of [["queued", "queueing", 52], ["running", "running", HEAD - 4]]) {
      const samples = model[name];
      const most = Math.max(1, ...samples);
      const at = (index) => x((index / samples.length) * model.seconds);
      const points = samples.flatMap((value, index) => [index, index + 1].map((each) => [at(each), bottom - (22 * value) / most]));
      within(gutter, 0, 0, () => {
        stroke(fill, 1.25, points);
        pen.lineTo(at(samples.length), bottom);
        pen.lineTo(at(0), bottom);
        [pen.fillStyle, pen.globalAlpha] = [colour(fill), 0.18];
        pen.fill();
      });
      write(name === "queued" ? "Queued" : "Running", 16, bottom - 10, "dim");
      const peak = number(Math.round(Math.max(...samples)));
      write(`max ${peak}`, gutter - 12, bottom - 10, "dim", { align: "right", room: gutter - 80, brief: peak });
    }
  }

  function worker({ requested, ready, gone, lost, top, height: high }) {
    const [left, right] = span(Math.max(ready ?? 0, 0), gone);
    if (ready != null && right > left) box(left, top + 2, right - left, high - 4, "ink", 0.045, 4);
    if (ready > 0) {
      const [start, end] = span(Math.max(requested, 0), ready);
      const y = top + high / 2;
      const half = Math.min(high / 2 - PAD, 12);
      if (end > start) box(start, y - half, end - start, 2 * half, "podStart", 0.16, 3);
      if (end > start) box(end - 2, y - half - 2, 2, 2 * half + 4, "podStart");
      const label = `pod start${end - start > 110 ? ` ${duration(ready - requested)}` : ""}`;
      if (half > 6 && end - start > 56) write(label, Math.max(start, gutter) + 5, y, "podStart-ink");
    }
    if (lost != null) write("✕ lost", x(lost) + 6, top + high / 2, "bad", { weight: 600 });
  }

  function bar(each) {
    const [left, right] = span(each.start, each.end);
    const [top, high] = [each.row.top + 1, model.rowHeight - 2];
    const wide = Math.max(right - left - (right - left > 3 ? 1 : 0), 1);
    const kind = model.kinds.indexOf(each.task.kind);
    const fill = { Failed: "bad", Cancelled: "faint" }[each.phase] ?? (kind < 0 ? "kind-other" : `kind-${kind}`);
    box(left, top, each.phase === "Failed" ? Math.max(wide, 3) : wide, high, fill, each.phase === "Running" ? 0.65 : 1, 3);
    if (each.count === 1 && wide > 3 && each.phase !== "Failed") {
      const [start, end] = span(each.start, each.start + each.fetch);
      if (end - start > 1) box(start, top, end - start, high, "card", 0.5);
    }
    if (each.count === 1 && each.store) {
      const [start, end] = span(each.end, each.end + each.store); // the slot is free meanwhile
      if (end - start > 2) box(start, top - 3, end - start, 2, fill, 0.7);
    }
    if (each.critical) box(left, top + high + 1, Math.max(wide, 2), 2, "ink");
    if (wide > 34 && high > 12) {
      const name = each.count > 1 ? `${number(each.count)} attempts` : jobName({ task: clipped(each.task.task, wide / 8), index: each.index });
      const [start, isFailed] = [Math.max(left, gutter) + 6, each.phase === "Failed"];
      const brief = each.count === 1 && each.index != null && `[${each.index}]`;
      write(`${isFailed ? "✕ " : ""}${name}`, start, top + high / 2, isFailed ? "card" : "on-kind", { room: right - start - 5, weight: 500, brief });
    }
  }

  function shaft({ at, y, fromY }, alpha) {
    box(x(at) - 0.75, Math.min(y, fromY), 1.5, Math.abs(y - fromY), "steal", alpha);
  }

  function ends({ at, y, fromY }) {
    const [left, back] = [x(at), y - 7 * Math.sign(y - fromY)];
    stroke("card", 2, [[left - 4.5, back], [left, y], [left + 4.5, back], [left - 4.5, back]]);
    pen.fillStyle = colour("steal");
    pen.fill();
    box(left - 4, fromY - 4, 8, 8, "card", 1, 4);
    box(left - 3, fromY - 3, 6, 6, "steal", 1, 3);
  }

  axis();
  load();
  box(0, HEAD - 1, width, 1, "line");
  within(0, HEAD, HEAD - scroll, () => {
    for (const { name, use, top, height: high } of lanes) {
      write(name, 16, top + high / 2, "ink", { room: gutter - 68, weight: 500, keepEnd: true });
      if (use != null) write(percent(use), gutter - 12, top + high / 2, "dim", { align: "right" });
    }
  });
  within(gutter - 2, HEAD, HEAD - scroll, () => {
    lanes.forEach(worker);
    steals.forEach((each) => shaft(each, 1));
    const bars = model.rows.filter((row) => isSeen(row.top, model.rowHeight)).flatMap((row) => row.bars);
    const seen = bars.filter((each) => each.end >= from && each.start <= to + (to - from) / 20);
    for (const failed of [false, true]) seen.filter((each) => (each.phase === "Failed") === failed).forEach(bar);
    steals.forEach((each) => shaft(each, 0.3));
    if (steals.length <= 100) steals.forEach(ends); // more would hide the bars
    if (!marked) return;
    const [left, right] = span(marked.start, marked.end);
    [pen.strokeStyle, pen.lineWidth] = [colour("ink"), 2];
    pen.beginPath();
    pen.roundRect(left - 1, marked.row.top, Math.max(right - left, 2) + 1, model.rowHeight, 4);
    pen.stroke();
  });
}
