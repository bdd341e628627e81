"""Puts a script's file and lines back into a remote traceback. Pickled code has only its line numbers."""

import linecache
import re
from collections.abc import Iterable
from types import CodeType
from typing import Any

from towline.capture.origins import nested_code

_FRAME = re.compile(r'^(?P<indent>[ |]*)File "<dynamic-code>", line (?P<line>\d+), in (?P<name>.+)$', re.M)
_MOST_CODES = 4096


class Sources:
    """The code that has been sent as pickles."""

    def __init__(self) -> None:
        self._codes: dict[tuple[str, CodeType], None] = {}  # equal code may be in two files

    def note(self, functions: Iterable[Any]) -> None:
        for each in functions:
            if isinstance(code := getattr(each, "__code__", None), CodeType):
                self._codes[code.co_filename, code] = None
        while len(self._codes) > _MOST_CODES:
            del self._codes[next(iter(self._codes))]

    def restore(self, traceback: str) -> str:
        return _FRAME.sub(self._restore_frame, traceback)

    def _restore_frame(self, frame: re.Match[str]) -> str:
        line, name, indent = int(frame["line"]), frame["name"], frame["indent"]
        files = {
            file
            for file, outer in list(self._codes)
            for code in nested_code(outer)
            if code.co_name == name and any(line == each[2] for each in code.co_lines())
        }
        if len(files) != 1:
            return frame[0]
        text = linecache.getline(file := files.pop(), line).strip()
        return f'{indent}File "{file}", line {line}, in {name}' + (text and f"\n{indent}  {text}")
