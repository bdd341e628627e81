"""The declaration of each command: its arguments, options and help text.

To add a command, write a function with `@commands.command()` in the module where it fits; `cli/app.py` lists
the modules. Options that several commands share are in `cli/options.py`. Import what the command needs inside
the function, so that `--help` and the other commands do not wait for it to load.
"""
