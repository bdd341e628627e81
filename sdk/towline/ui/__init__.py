"""The web page. `server` serves it to one person, `shared` to a team, and `export` saves a run as a file.

`auth` checks each request, and `routes` hands it to a `session`: one backend, with all that was read through
it. On the shared page, `viewers` keeps those of each token apart. `runs` answers for a run, with the JSON
that `views`, `timeline` and `layout` make of a report, and with its `outputs` and its items' `arguments`.
`listing` searches the `index` of runs. The page itself is in `static/`.
"""
