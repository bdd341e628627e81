"""`towline doctor`: checks an installation with the caller's permissions, and names each problem's fix.

`checks` runs the checks in `cluster`, `operator` and `namespace`, and then a small workflow (`trial`). Each
yields a `findings.Finding`. `releases` finds the Helm releases to check.
"""
