// All that the view of a run needs of the server.

import { cancel, decide, pathOf, retry } from "./actions.js";
import { link, state } from "./address.js";
import { call } from "./api.js";

export function sourceOf(about, name) {
  const path = (run) => pathOf("runs", run ?? name);
  return {
    traceUrl: about.traceUrl,
    link,
    state,
    run: (values) => call(path(), values),
    task: (job) => call(`${path()}/task`, job),
    logs: ({ task, index, child }) => call(`${path(child)}/logs`, { task, index }),
    cancel,
    decide,
    retry,
  };
}
