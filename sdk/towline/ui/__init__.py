"""The web page. `server` serves it to one person, `shared` to a team, and `export` saves a run as a file.

`auth` checks each request, and `routes` hands it to a `session`, which holds a client backend and its caches.
On the shared page, `viewers` keeps separate sessions for each bearer token.

`listing` answers requests for the list of runs, from `index`. `runs` answers those about one run, with JSON
from `views`, `timeline`, `layout`, `outputs` and `arguments`. The HTML and JavaScript are in `static/`.
"""
