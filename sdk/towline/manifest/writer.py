"""Writes YAML that kubectl reads back as it was meant."""

import re
from typing import Any

import yaml

from towline.manifest import scalars

_PLAIN = re.compile(r"[A-Za-z$/_][ -~]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """PyYAML alone would leave y, n, 1e3 and 0o10 unquoted, which kubectl does not take for text."""
    style = '"'
    if _PLAIN.fullmatch(text) and isinstance(scalars.resolve(text).value, str):
        style = ""
    elif "\n" in text and text.replace("\n", "").isprintable():
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style or None)


_Dumper.add_representer(str, _represent_text)


def dump(*documents: Any) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
