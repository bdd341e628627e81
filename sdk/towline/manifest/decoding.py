"""From the bytes of a file to a parser's events. Like kubectl, it reads JSON as JSON and the rest as YAML."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[][{}]|\r\n?|\n|[-+.\w]++')
_SPACE = re.compile(r"\s*")


class Unreadable(Exception):
    def __init__(self, line: int, text: str) -> None:
        super().__init__(text)
        self.line = line


def decode(data: bytes) -> str:
    """Decode a file's bytes to text. Raises `Unreadable`."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(line, f"this is not {error.encoding.upper()} text; save the file as UTF-8") from None
    text = re.sub(r"(?m)(\A|^---.*\n)\ufeff", r"\1", text)  # joined files may each have a BOM
    # kubectl adds a final newline too, which matters to a block scalar at the end of the file.
    return text if text.endswith(("\n", "\r")) else text + "\n"


def events(text: str) -> Iterator[Any]:
    """The parser's events.

    JSON is parsed separately, because YAML refuses its surrogate pairs, control characters and long keys.
    """
    return _json_events(text) if _is_json(text) else yaml.parse(text, Loader=LOADER)


def _is_json(text: str) -> bool:
    """Whether the text holds nothing but JSON objects. `jq` prints one after another."""
    end = 0
    while (space := _SPACE.match(text, end)) and text.startswith("{", space.end()):
        try:
            end = _JSON.raw_decode(text, space.end())[1]
        except (ValueError, RecursionError):
            return False
    return not text[end:].strip() and end > 0


def _json_events(text: str) -> Iterator[Any]:
    """YAML events for valid JSON text. `json.loads` would report neither lines nor repeated keys."""
    line = depth = 0
    for token in (match[0] for match in _JSON_TOKEN.finditer(text)):
        mark: Any = yaml.Mark("", 0, line, 0, None, 0)
        if token.isspace():
            line += 1
        elif token in ("{", "["):
            if not depth:
                yield yaml.DocumentStartEvent()
            depth += 1
            yield (yaml.MappingStartEvent if token == "{" else yaml.SequenceStartEvent)(
                None, None, True, mark
            )
        elif token in ("}", "]"):
            depth -= 1
            yield yaml.MappingEndEvent() if token == "}" else yaml.SequenceEndEvent()
        elif token.startswith('"'):
            if half := re.search("[\ud800-\udfff]", string := json.loads(token)):
                raise Unreadable(line + 1, f"\\u{ord(half[0]):x} is half of a character; remove it")
            yield yaml.ScalarEvent(None, None, (False, True), string, mark, style='"')
        elif token in ("true", "false", "null") or token.lstrip("-").isdigit() or math.isfinite(float(token)):
            yield yaml.ScalarEvent(None, None, (True, False), token, mark)
        else:
            raise Unreadable(line + 1, f'JSON has no number {token}; write "{token}" for text')
