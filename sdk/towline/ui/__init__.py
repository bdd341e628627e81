"""The web page: `towline ui` serves it, and `towline report --html` saves one run as a file.

`server` has the routes and `auth` checks each request. `runs` answers them from a backend, with the JSON that
`views`, `timeline` and `layout` make of a report. `export` writes the file. The page itself is in `static/`.
"""
