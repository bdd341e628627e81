// All that the view of a run needs of the server.

import { cancel, decide, pathOf, retry, setRunSuspended } from "./actions.js";
import { currentAddress, link, state } from "./address.js";
import { call, download } from "./api.js";
import { tell } from "./confirm.js";

const quoted = (word) => (/^[-\w.]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export function sourceOf(about, name) {
  const path = (run) => pathOf("runs", run ?? name);
  const where = about.local ? ["--local"] : ["-n", currentAddress().namespace ?? about.namespace];
  const command = (verb, ...words) => ["towline", verb, ...where, ...words].map(quoted).join(" ");
  return {
    traceUrl: about.traceUrl,
    link,
    state,
    command,
    run: (values) => call(path(), values),
    outputs: (values) => call(`${path()}/outputs`, values),
    retries: () => call(`${path()}/retries`),
    size: () => call(`${path()}/size`),
    task: (values) => call(`${path()}/task`, values),
    logs: ({ task, index, child }) => call(`${path(child)}/logs`, { task, index }),
    download: ({ task, index, child, name: file, savedAs }) =>
      download(`${path()}/file`, { task, index, child, file }, savedAs).catch((error) => tell(`${file} cannot be downloaded`, error)),
    cancel,
    decide,
    retry: (run) => retry(about, run, command),
    setSuspended: setRunSuspended,
  };
}
