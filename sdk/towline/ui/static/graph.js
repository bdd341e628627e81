// The graph of a run. The server has folded it and given everything its place.

import { byKey, h, show, svg } from "./dom.js";
import { PHASES, button, card, empty, mark, zoomButtons } from "./parts.js";
import { ending } from "./words.js";

const TALLEST = 620;
const LEGIBLE = 0.7; // a graph that would be smaller scrolls
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ruler = document.createElement("canvas").getContext("2d");

/** Names often differ only at the end, so the middle goes. */
function shortened(text, width, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  text = ending(text, (each) => ruler.measureText(each).width <= width);
  const letters = [...text];
  for (let kept = Math.min(letters.length, 40); ruler.measureText(text).width > width; kept -= 1) {
    text = `${letters.slice(0, kept >> 1).join("")}…${letters.slice(-Math.ceil(kept / 2)).join("")}`;
  }
  return text;
}

/** The server makes the boxes wide enough for their captions, but it does not know the font. */
function squeezed(caption, width) {
  ruler.font = `11.5px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(caption).width > width && { textLength: width, lengthAdjust: "spacingAndGlyphs" };
}

function arrow({ boxes, box, downwards }, { from, to, bends, backward, critical }) {
  const along = downwards ? 1 : 0;
  const moved = (point, by, aside = 0) => point.map((value, axis) => value + (axis === along ? by : aside));
  const [half, aside] = [box[along] / 2, backward ? 14 : 0];
  const [first, last] = (backward ? [to, from] : [from, to]).map((at) => boxes[at].at);
  let point = moved(first, half + (backward ? 3 : 0), aside);
  let d = `M${point}`;
  for (const next of [...bends, null]) {
    const entry = next ? moved(next, -half) : moved(last, -half - (backward ? 0 : 3), aside);
    const pull = (entry[along] - point[along]) / 2;
    d += `C${moved(point, pull)} ${moved(entry, -pull)} ${entry}`;
    if (next) d += `L${(point = moved(next, half))}`;
  }
  const tip = { [backward ? "marker-start" : "marker-end"]: critical ? "url(#tip-critical)" : "url(#tip)" };
  return svg("path.arrow", { d, class: `${critical ? "critical" : ""} ${backward ? "backward" : ""}`, "data-from": from, "data-to": to, ...tip });
}

function meter(counts, width, y) {
  const total = Object.values(counts).reduce((sum, each) => sum + each, 0);
  let x = 12;
  return PHASES.filter((phase) => counts[phase]).map((phase) => {
    const size = (counts[phase] / total) * (width - 24);
    x += size;
    return svg(`rect.share.${phase}`, { x: x - size, y, width: Math.max(size, 2), height: 3 });
  });
}

function drawBox({ id, label, caption, phase, counts, tasks, at, critical }, [width, height], position) {
  const transform = `translate(${at[0] - width / 2} ${at[1] - height / 2})`;
  const name = (room) => shortened(label, room, "600 13px");
  if (!tasks.length) {
    const text = svg("text.caption", { x: width / 2, y: height / 2 + 4, "text-anchor": "middle" }, `all of ${name(width - 60)}`);
    return svg("g.join", { transform }, svg("rect", { width, height, rx: height / 2 }), text);
  }
  const bar = meter(counts, width, height - 9);
  const top = (caption ? 22 : 30) - (bar.length ? 3 : 0);
  const description = [label, phase, caption].filter(Boolean).join(", ");
  return svg(
    `g.box.${phase}`,
    { transform, class: critical && "critical", role: "button", tabindex: -1, "data-key": id, "data-at": position, "aria-label": description },
    svg("title", description),
    tasks.length > 1 && [8, 4].map((by) => svg("rect.sheet", { x: by, y: by * 0.75, width: width - 2 * by, height, rx: 8 })),
    svg("rect.face", { width, height, rx: 8 }),
    mark(phase, { x: 10, y: top - 12.5, "aria-hidden": "true" }),
    svg("text.label", { x: 33, y: top }, name(width - (tasks.length > 1 ? 60 : 42))),
    tasks.length > 1 && svg("path.opens", { d: `M${width - 21} ${top - 4.5}h9m-4.5 -4.5v9` }),
    svg("text.caption", { x: 33, y: top + 16, ...squeezed(caption, width - 40) }, caption),
    bar,
  );
}

const tips = () =>
  svg("defs", ["tip", "tip-critical"].map((id) => {
    const size = { markerWidth: 8, markerHeight: 8, refX: 5, refY: 4, markerUnits: "userSpaceOnUse" };
    return svg("marker", { id, orient: "auto-start-reverse", ...size }, svg("path", { d: "M0 .5l7 3.5l-7 3.5z" }));
  }));

/** `unfolded` is the set of open folds. Without it, a fold's tasks are shown by `list`. */
export function graphCard(open, list, unfolded, refresh) {
  let graph, tasks, drawn, chosenScale, focused, opening, dragged;
  const labels = new Map();
  const [arrows, boxes] = [svg("g"), svg("g")];
  const picture = svg("svg", { role: "group", "aria-label": "Tasks and dependencies. Arrow keys move, Enter opens." }, tips(), arrows, boxes);
  const port = h("div.graph", { tabindex: -1, onkeydown, onclick, onpointerdown, onpointermove, onwheel }, picture);
  const [chips, nothing] = [h("div.tools"), h("div")];
  const key = h("span.key", h("i.line"), "Critical path");
  const element = card("Graph", h("div.tools", chips, key, zoomButtons(zoom, () => resize((chosenScale = fitting())))), port, nothing);
  const boxOf = (event) => graph?.boxes[event.target.closest("[data-at]")?.dataset.at];
  const fitting = () => graph && Math.min(1, port.clientWidth / graph.size[0], TALLEST / graph.size[1]);
  const scale = () => chosenScale ?? Math.max(LEGIBLE, fitting());

  function resize() {
    if (!graph) return;
    picture.setAttribute("viewBox", `0 0 ${graph.size.join(" ")}`);
    ["width", "height"].forEach((side, axis) => picture.setAttribute(side, Math.floor(graph.size[axis] * scale())));
  }

  function zoom(factor) {
    const before = scale();
    const [x, y] = [port.scrollLeft + port.clientWidth / 2, port.scrollTop + port.clientHeight / 2];
    resize((chosenScale = Math.min(2, Math.max(fitting() / 2, before * factor))));
    port.scrollTo((x * scale()) / before - port.clientWidth / 2, (y * scale()) / before - port.clientHeight / 2);
  }

  function lookAtWhatMatters() {
    const tests = [(box) => box.phase === "Failed", (box) => box.phase === "Running", (box) => box.critical, () => true];
    const [x, y] = tests.map((test) => graph.boxes.find(test)).find(Boolean).at;
    port.scrollTo(x * scale() - port.clientWidth / 2, y * scale() - port.clientHeight / 2);
  }

  function focus(box, move = true) {
    boxes.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
    const target = byKey(boxes, (focused = box.id));
    target.setAttribute("tabindex", 0);
    if (move) target.focus();
  }

  function activate(box) {
    focus(box);
    const { task, child } = tasks[box.tasks[0]];
    if (box.tasks.length === 1) return open({ task, child });
    if (!unfolded) return list(box);
    labels.set(box.id, box.label);
    unfolded.add((opening = box).id);
    refresh();
  }

  function fold(id) {
    for (const each of unfolded) if (each === id || each.startsWith(`${id}.`)) unfolded.delete(each);
    port.focus();
    refresh();
  }

  function onclick(event) {
    if (!dragged && boxOf(event)) activate(boxOf(event));
  }

  function onpointerdown() {
    dragged = 0;
  }

  function onpointermove({ buttons, pointerType, movementX, movementY }) {
    if (buttons !== 1 || pointerType !== "mouse") return;
    dragged ||= Math.hypot(movementX, movementY) > 2;
    port.scrollBy(-movementX, -movementY);
  }

  function onwheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 300));
  }

  function onkeydown(event) {
    const [box, step] = [boxOf(event), STEPS[event.key]];
    if (!box || event.ctrlKey || event.metaKey || event.altKey) return;
    if (step) {
      const distance = ({ at }) => {
        const [dx, dy] = [at[0] - box.at[0], at[1] - box.at[1]];
        const ahead = dx * step[0] + dy * step[1];
        return ahead > 1 ? ahead + 3 * Math.abs(dx * step[1] + dy * step[0]) : Infinity;
      };
      focus(graph.boxes.filter((each) => each.tasks.length).reduce((a, b) => (distance(b) < distance(a) ? b : a), box));
    } else if (event.key === "Enter" || event.key === " ") activate(box);
    else if (event.key === "Backspace" && box.within) fold(box.within);
    else if ("+=-".includes(event.key)) zoom(event.key === "-" ? 1 / 1.5 : 1.5);
    else return;
    event.preventDefault();
  }

  function highlight(event) {
    const at = event.target.closest?.("[data-at]")?.dataset.at;
    for (const each of arrows.children) each.classList.toggle("near", at === each.dataset.from || at === each.dataset.to);
  }

  function update(run) {
    ({ graph, tasks } = run);
    port.hidden = !graph;
    show(nothing, !graph && empty("No graph", run.graphObstacle ?? "The run has no valid tasks, or they are still on their way."));
    const text = JSON.stringify(graph);
    if (graph && text !== drawn) {
      if (!drawn) requestAnimationFrame(lookAtWhatMatters);
      drawn = text;
      show(arrows, graph.arrows.toSorted((a, b) => a.critical - b.critical).map((each) => arrow(graph, each)));
      show(boxes, graph.boxes.map((box, at) => drawBox(box, graph.box, at)));
      resize();
      focus(graph.boxes.find((box) => box.id === focused) ?? graph.boxes[0], false);
    }
    if (opening) {
      const first = graph.boxes.find((box) => box.within === opening.id);
      if (first) focus(first);
      else if (unfolded.delete(opening.id)) list(opening); // it would have made too many boxes
      opening = null;
    }
    const chip = (id) => button(`${labels.get(id)} ×`, () => fold(id), { class: "chip", "aria-label": `Fold ${labels.get(id)}` });
    show(chips, [...(unfolded || [])].map(chip), graph?.thinned && h("span.dim", "Arrows that others imply are left out"));
  }

  for (const name of ["pointerover", "focusin"]) port.addEventListener(name, highlight);
  new ResizeObserver(() => requestAnimationFrame(resize)).observe(element);
  return { element, update };
}
