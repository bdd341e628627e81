"""Run as a program, with DIRECTORY, PIP and requirements: installs those in a new virtual environment.

The environment sees all packages of the Python that runs this, so pip adds only what is lacking, and nothing
of the image is changed. PIP is a wheel of pip, for a Python that has none; it may be empty.
"""

import os
import site
import sys
import sysconfig
import venv
from importlib.util import find_spec

_ELSEWHERE = ("PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")


def main(directory: str, wheel: str, *requirements: str) -> None:
    venv.create(directory, symlinks=True)
    # `system_site_packages` would miss the packages of an image whose Python is in a virtual environment.
    own = [*filter(None, [site.ENABLE_USER_SITE and site.getusersitepackages()]), *site.getsitepackages()]
    packages = sysconfig.get_path("purelib", "venv", {"base": directory})
    with open(f"{packages}/image.pth", "w", encoding="ascii") as file:
        file.writelines(f"import site; site.addsitedir({path!a})\n" for path in own)

    pip = [f"{wheel}/pip"] if wheel and not find_spec("pip") else ["-m", "pip"]
    options = ["--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check"]
    environment = {name: value for name, value in os.environ.items() if name not in _ELSEWHERE}
    python = f"{directory}/bin/python"
    os.execve(python, [python, *pip, "install", *options, "--", *requirements], environment)


if __name__ == "__main__":
    main(*sys.argv[1:])
