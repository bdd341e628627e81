"""The layout of the runtime: a directory with which the agent runs in any Linux image, from any path.

The worker image holds it, and an init container copies it into the pods of other images.
"""

IN_IMAGE = "/opt/towline/runtime"

LOADER = "lib/ld.so"
LIBRARIES = "lib"
INTERPRETER = "bin/python"
AUTHORITIES = "ca-certificates.crt"
PIP = "pip.whl"  # for an image that has none
RUNNER = "runner"  # all that the image's Python is given. Each name in it begins with `towline`.


def python(root: str, *arguments: str) -> list[str]:
    """Runs the runtime's Python, which takes no library and no PYTHON* variable from the image."""
    loader = [f"{root}/{LOADER}", "--library-path", f"{root}/{LIBRARIES}"]
    return [*loader, f"{root}/{INTERPRETER}", "-I", "-S", "-X", "utf8", *arguments]
