"""`python -m towline_worker.assembly DIRECTORY PIP_WHEEL` builds the runtime from the Python that runs it.

`towline.protocol.runtime` has the layout. The runtime is a self-contained interpreter with the agent, which
an init container copies into pods of other images. Building it needs Linux with glibc.
"""

import compileall
import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path
from py_compile import PycInvalidationMode

from towline.protocol import runtime

_STANDARD = "lib/standard.zip"
_EXTENSIONS = "lib/extensions"
_AGENT = "agent"

_UNUSED = re.compile(
    r"_?(test|ctypes_test|xx|tkinter|turtle|idlelib|lib2to3|ensurepip|distutils|pydoc|unittest|curses|"
    r"readline|sqlite3|g?dbm|nis|crypt|ossaudiodev|sitecustomize|site-packages|dist-packages|config-)"
)
_NOT_RUN = shutil.ignore_patterns("__pycache__", "*.c", "*.h", "*.pyx", "*.pxd", "*.pxi", "*.pyi", "static")

_LIST_IMPORTS = """
import sys
before = set(sys.modules)
import towline_worker.agent.main, towline_worker.storage.buckets, uvloop
added = (name for name in set(sys.modules) - before if getattr(sys.modules[name], "__file__", None))
print(*{name.partition(".")[0] for name in added})
"""


def assemble(root: Path, pip: Path) -> None:
    for folder in ("bin", _EXTENSIONS, _AGENT, runtime.RUNNER):
        (root / folder).mkdir(parents=True)
    _add_python(root)
    _add_packages(root)
    _add_shared_libraries(root)
    shutil.copyfile(pip, root / runtime.PIP)
    authorities = ssl.create_default_context().get_ca_certs(binary_form=True)
    (root / runtime.AUTHORITIES).write_text("".join(map(ssl.DER_cert_to_PEM_cert, authorities)))
    imports = "import towline_worker.agent.main, towline_worker.storage.buckets, uvloop"
    subprocess.run(runtime.python(str(root), "-c", imports), check=True)


def _add_python(root: Path) -> None:
    interpreter = root / runtime.INTERPRETER
    shutil.copy(sys.executable, interpreter)
    # This file is the interpreter's whole import path, wherever it was built to look.
    path = (_STANDARD, _EXTENSIONS, runtime.RUNNER, _AGENT)
    interpreter.with_suffix("._pth").write_text("".join(f"../{entry}\n" for entry in path))
    standard = Path(sysconfig.get_path("stdlib"))
    with zipfile.PyZipFile(str(root / _STANDARD), "w") as archive, tempfile.TemporaryDirectory() as scratch:
        if not os.access(standard, os.W_OK):  # `writepy` first writes the bytecode that is missing there
            sys.pycache_prefix = scratch
        for entry in sorted(standard.iterdir()):
            if not _UNUSED.match(entry.name) and (entry.suffix == ".py" or (entry / "__init__.py").exists()):
                archive.writepy(str(entry))
        sys.pycache_prefix = None
    for extension in _standard_extensions():
        shutil.copy(extension, root / _EXTENSIONS)


def _standard_extensions() -> list[Path]:
    found = Path(sysconfig.get_path("stdlib"), "lib-dynload").glob("*.so")
    return [each for each in found if not _UNUSED.match(each.name)]


def _add_packages(root: Path) -> None:
    runner = root / runtime.RUNNER
    imported = _output(sys.executable, "-P", "-c", _LIST_IMPORTS).split()
    for name in imported:
        if name not in sys.stdlib_module_names and not name.startswith("_sysconfigdata"):
            source = _source(name)
            _copy(source, (runner if name.startswith("towline") else root / _AGENT) / source.name)
    _copy(_source("cloudpickle"), runner / "towline_cloudpickle")
    shutil.copy(runner / "towline_worker/runner/__main__.py", runner)
    for folder in (runner, root / _AGENT):  # copying changes mtimes, so the bytecode must not depend on them
        compileall.compile_dir(folder, quiet=1, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
    for cache in runner.rglob("__pycache__"):
        cache.chmod(0o777)  # so that the image's Python can write its bytecode as any user


def _source(name: str) -> Path:
    spec = find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, ignore=_NOT_RUN)
    else:
        shutil.copy(source, target)


def _add_shared_libraries(root: Path) -> None:
    # The originals, since those of conda find their libraries by a relative path.
    extensions = [*(root / _AGENT).rglob("*.so"), *_standard_extensions()]
    listing = _output("ldd", sys.executable, *map(str, extensions))
    libraries = dict(re.findall(r"^\t(\S+) => (/.+) \(0x", listing, re.MULTILINE))
    # glibc loads these as it needs them: to end a thread and, before 2.34, to look up names.
    for name in ("libgcc_s.so.1", "libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"):
        if (path := Path(libraries["libc.so.6"]).with_name(name)).exists():
            libraries[name] = str(path)
    for name, source in libraries.items():
        shutil.copy(source, root / runtime.LIBRARIES / name)
    shutil.copy(re.findall(r"^\t(/\S+) \(0x", listing, re.MULTILINE)[0], root / runtime.LOADER)


def _output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    assemble(*map(Path, sys.argv[1:]))
