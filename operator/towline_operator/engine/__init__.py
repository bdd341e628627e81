"""Runs the core: executes its commands, and feeds their results back to it as events.

`engine` is the loop, and maps each command to the module that executes it. `platform` defines what a shell
must provide. `loading` and `template_loading` read a Dispatch before it runs, and `status_writer` records its
progress.
"""
