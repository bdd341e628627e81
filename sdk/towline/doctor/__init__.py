"""`towline doctor`: checks an installation with the caller's permissions, and names each problem's fix.

`checks` runs those of `cluster`, `operator` and `namespace` in order, and then the `trial` workflow. Each
yields `findings`. `releases` finds the Helm releases to check.
"""
