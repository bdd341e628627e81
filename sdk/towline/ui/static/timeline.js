// The timeline of a run: zooming, and finding a bar by pointer or keyboard.

import { h, show } from "./dom.js";
import { HEAD, arrange, find, nearestBar } from "./lanes.js";
import { paint } from "./painting.js";
import { card, empty, zoomButtons } from "./parts.js";
import { count, duration, jobName, number } from "./words.js";

const TALLEST = 600;
const HELP = "Timeline of the workers. Arrow keys move between tasks, Enter opens one, + and - zoom.";

const jobOf = ({ task, index }) => ({ task: task.task, child: task.child, index });

function describe({ bar, steal, lane }) {
  if (steal) return [`${jobName(jobOf(steal))} was stolen at ${duration(steal.at)}`, steal.reason];
  if (lane) {
    const came = lane.ready > 0 ? `Asked for at ${duration(lane.requested)}, ready at ${duration(lane.ready)}` : lane.ready != null && "There before the run";
    return [lane.name, came, [count(lane.slots, "slot"), count(lane.attempts, "attempt"), lane.host].filter(Boolean).join(" · ")];
  }
  const when = `${duration(bar.end - bar.start)} from ${duration(bar.start)}, on ${bar.row.lane.name}`;
  if (bar.count > 1) return [`${jobName(jobOf(bar))} and ${number(bar.count - 1)} more`, when];
  const stages = bar.fetch + bar.store > 0 && `${duration(bar.fetch + bar.store)} transfer`;
  const facts = [bar.phase, bar.attempt > 1 && `attempt ${bar.attempt}`, stages, bar.critical && "on the critical path"];
  return [jobName(jobOf(bar)), when, facts.filter(Boolean).join(" · ")];
}

function legend({ kinds, steals, rows, lanes }) {
  const key = (swatch, label) => h("span.key", swatch, h("span", label));
  const failed = rows.some((row) => row.bars.some((bar) => bar.phase === "Failed"));
  return [
    kinds.map((kind, at) => key(h("i.swatch", { style: { "--tone": `var(--kind-${at})` } }), kind)),
    h("span.gap"),
    failed && key(h("i.swatch.Failed"), "Failed"),
    lanes.some((lane) => lane.ready > 0) && key(h("i.swatch.starting"), "Pod start"),
    key(h("i.swatch.pale"), "Transfer"),
    steals.length > 0 && key(h("b.stolen", "↓"), "Steal"),
    key(h("i.line"), "Critical path"),
  ];
}

export function timelineCard(open, signal) {
  let model, zoomed, marked, dragged, frame;
  const canvas = h("canvas");
  const extent = h("div", canvas);
  const tip = h("div.tip", { role: "status" });
  const port = h("div.timeline", { tabindex: 0, role: "application", "aria-label": HELP }, extent);
  const [keys, nothing] = [h("footer.legend"), h("div")];
  const tools = h("div.tools", h("span.dim.hint", "Ctrl and scroll to zoom, drag to move"), zoomButtons(zoom, () => look(0, Infinity)));
  const element = card("Timeline", tools, port, tip, keys, nothing);

  function view() {
    const [from, to] = zoomed ?? [0, model.seconds];
    const [width, height] = [port.clientWidth, Math.min(TALLEST, HEAD + model.height + 6)];
    const gutter = Math.min(210, width / 3);
    return { from, to, width, height, gutter, scroll: port.scrollTop, pixel: (to - from) / (width - gutter - 16) };
  }

  function draw() {
    cancelAnimationFrame(frame);
    if (!model?.lanes.length || !port.clientWidth) return;
    extent.style.height = `${HEAD + model.height + 6}px`;
    canvas.style.height = `${view().height}px`;
    paint(canvas, model, view(), marked);
  }

  function redraw() {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(draw);
  }

  function look(from, length) {
    const start = Math.max(0, Math.min(from, model.seconds - length));
    zoomed = length < model.seconds ? [start, start + length] : null;
    redraw();
  }

  function zoom(factor, around = marked?.start) {
    const { from, to } = view();
    const length = Math.max(0.002, (to - from) / factor);
    const fixed = around >= from && around <= to ? around : (from + to) / 2;
    look(fixed - ((fixed - from) * length) / (to - from), length);
  }

  function tell(found, x, y) {
    const [title, ...lines] = found ? describe(found) : [];
    show(tip, title && h("strong", title), lines.map((line) => line && h("div", line)));
    tip.style.left = `${Math.max(8, Math.min(x + 12, port.clientWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${port.offsetTop + y + 18}px`;
    if (marked !== found?.bar) redraw();
    marked = found?.bar;
  }

  function under(event) {
    const { from, gutter, pixel, scroll } = view();
    const { left, top } = port.getBoundingClientRect();
    const [x, y] = [event.clientX - left, event.clientY - top];
    const time = x < gutter ? -1 : from + (x - gutter) * pixel;
    return { x, y, time, found: y > HEAD ? find(model, time, y - HEAD + scroll, 3 * pixel) : null };
  }

  function go(bar) {
    let { from, to } = view();
    if (bar.end < from || bar.start > to) look(bar.start - (to - from) / 2, to - from);
    const lowest = bar.row.top + model.rowHeight + HEAD + 6 - view().height;
    port.scrollTop = Math.max(lowest, Math.min(port.scrollTop, bar.row.top));
    const { gutter, pixel, scroll } = ({ from } = view());
    tell({ bar }, gutter + Math.max(0, bar.start - from) / pixel, HEAD + bar.row.top + model.rowHeight - scroll - 12);
  }

  function neighbour(key) {
    const { row } = marked;
    const at = row.bars.indexOf(marked);
    const other = model.rows[model.rows.indexOf(row) + { ArrowUp: -1, ArrowDown: 1 }[key]];
    const along = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: row.bars.length - 1 }[key];
    return other ? nearestBar(other, (marked.start + marked.end) / 2) : (row.bars[along] ?? marked);
  }

  let resume; // the bar that the keyboard was on
  const handlers = {
    scroll: redraw,
    pointerleave: () => tell(null),
    blur: () => tell(null),
    pointerdown: () => (dragged = false),
    pointermove(event) {
      const { from, to, pixel } = view();
      const { x, y, found } = under(event);
      if (event.buttons === 1 && zoomed) {
        dragged ||= Math.abs(event.movementX) > 1;
        look(from - event.movementX * pixel, to - from);
      }
      port.classList.toggle("pointing", Boolean(found && !found.lane));
      tell(event.buttons ? null : found, x, y);
    },
    click(event) {
      const { bar, steal } = under(event).found ?? {};
      if (!dragged && (bar || steal)) open(jobOf(bar ?? steal));
    },
    dblclick: (event) => zoom(3, under(event).time),
    wheel(event) {
      const { from, to, pixel } = view();
      if (event.ctrlKey || event.metaKey) zoom(Math.exp(-event.deltaY / 200), under(event).time);
      else if (zoomed && Math.abs(event.deltaX) > Math.abs(event.deltaY)) look(from + event.deltaX * pixel, to - from);
      else return;
      event.preventDefault();
    },
    keydown(event) {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (/^(Arrow|Home|End)/.test(event.key)) go((resume = marked ? neighbour(event.key) : (resume ?? model.rows[0].bars[0])));
      else if (event.key === "Enter" && marked) open(jobOf(marked));
      else if ("+=-".includes(event.key)) zoom(event.key === "-" ? 1 / 1.5 : 1.5);
      else if (event.key === "0") look(0, Infinity);
      else return;
      event.preventDefault();
    },
  };
  for (const [name, handler] of Object.entries(handlers)) port.addEventListener(name, handler);
  addEventListener("themechange", redraw, { signal });
  new ResizeObserver(redraw).observe(port);

  function update(run) {
    model = arrange(run);
    const again = (old) => old && model.rows.flatMap((row) => row.bars).find((bar) => bar.start === old.start && bar.task.id === old.task.id);
    [marked, resume] = [again(marked), again(resume)];
    port.hidden = keys.hidden = tools.hidden = !model.lanes.length;
    show(nothing, port.hidden && empty("No attempt on a worker is on record", "Each worker gets a lane here with its first task."));
    show(keys, legend(model));
    draw();
  }

  return { element, update };
}
