// Numbers, times and names, as people read them.

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);
export const hasEnded = (phase) => ["Succeeded", "Failed", "Cancelled", "Skipped"].includes(phase);

/** What has succeeded of a run's tasks, and what became of the others. */
export function tally({ tasks, items }) {
  const others = ["failed", "cancelled", "skipped"].filter((each) => tasks[each]).map((each) => `${number(tasks[each])} ${each}`);
  return [`${number(tasks.succeeded)}/${number(tasks.total)}`, ...others, reuse({ tasks, items })].filter(Boolean).join(", ");
}

export function reuse({ tasks, items }) {
  const parts = [tasks.reused > 0 && count(tasks.reused, "task"), items?.reused > 0 && `${number(items.reused)} of ${count(items.total, "item")}`].filter(Boolean);
  return parts.length > 0 && `${parts.join(" and ")} reused`;
}

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds > 0 && seconds < 0.0005) return "<1ms";
  if (seconds < 0.9995) return `${Math.round(Math.max(0, seconds) * 1000)}ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const padded = (value) => String(value).padStart(2, "0");
  if (hours >= 48) return `${Math.floor(hours / 24)}d${hours % 24}h`;
  return hours ? `${hours}h${padded(minutes)}m` : `${minutes}m${padded(whole % 60)}s`;
}

/** In the units of Kubernetes' quantities, as the command line prints it. */
export function size(bytes) {
  if (bytes == null) return "";
  let [amount, unit] = [bytes, 0];
  while (amount >= 999.5 && unit < 4) [amount, unit] = [amount / 1024, unit + 1];
  return amount.toFixed(unit > 0 && amount < 9.95 ? 1 : 0) + ["B", "Ki", "Mi", "Gi", "Ti"][unit];
}

export const used = ({ cpuSeconds, peakMemory }) => [cpuSeconds != null && `CPU ${duration(cpuSeconds)}`, peakMemory && `peak memory ${size(peakMemory)}`].filter(Boolean);

export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([each]) => seconds >= each) ?? [];
  return size ? `${count(Math.floor(seconds / size), unit)} ago` : "just now";
}

/** A task or an item is named by {task, index, child}, where `child` is the Dispatch below that has it. */
export const jobName = ({ task, index, child }) =>
  `${child ? `${child}/` : ""}${task}${index == null ? "" : `[${index}]`}`;

/** Of a long name such as `pipeline.stage.step`, the last parts say most. */
export function ending(name, fits) {
  const starts = [...name.matchAll(/[./](?=\D)/g)].map((match) => match.index + 1);
  const choices = [name, ...starts.map((start) => `…${name.slice(start)}`)];
  return choices.find(fits) ?? choices.at(-1);
}

export const clipped = (name, length = 44) => ending(name, (each) => each.length <= length);

export const PARTS = {
  running: ["Running", "The task's own code"],
  waiting: ["Waiting", "In a sleep, or for an approval"],
  queueing: ["Queueing", "Ready, and waiting for a slot"],
  podStart: ["Pod start", "Waiting for a worker to come up"],
  transfer: ["Transfer", "Starting a process, loading code and inputs, and storing results"],
  setup: ["Setup", "The executor's setup and teardown"],
  retries: ["Retries", "Attempts that failed, and the pauses after them"],
  scheduling: ["Scheduling", "From the end of one task until the next was ready"],
};
