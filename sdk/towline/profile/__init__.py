"""Works out where a run's time went, for `towline report`, `towline graph` and the web page.

`reading` loads a run's records, `jobs` and `workers` summarize them, and `history` links each job (a task,
or one item of a task) to those that it waited for. `path` finds the critical path. `advice` estimates what
a change would save, by simulating the run with `replay`. `report` puts it all into JSON.

`outline` and `diagrams` draw the graph, with one box for tasks that `grouping` finds similar.
"""
