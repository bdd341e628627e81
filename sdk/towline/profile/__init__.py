"""Works out where a run's time went, for `towline report`, `towline graph` and the web page.

`reading` loads a run's records as `jobs`, and `history` links these in time, with their `workers`. `path`
finds the critical path, `advice` estimates savings with `replay`, and `report` puts it all into JSON.
`outline` and `diagrams` draw the graph, with similar tasks folded together by `grouping`.
"""
