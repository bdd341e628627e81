"""Parses YAML or JSON into the data that the API server would hold, and remembers each part's line."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from towline.manifest import decoding, graph_limits, scalars
from towline.manifest.decoding import Unreadable
from towline.protocol import limits

Location = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = ("str", "int", "float", "bool", "null", "binary", "timestamp", "map", "seq", "merge")
_DEPTH = limits.NESTING + 16


class Place(NamedTuple):
    """The line of a value in its file, and the places of its parts."""

    line: int
    parts: dict[Any, "Place"] | None = None
    spelt_as_float: bool = False
    is_block: bool = False  # text after `|`, whose lines are lines of the file


class Remark(NamedTuple):
    """A warning that YAML reads something differently from what its author may expect."""

    location: Location
    line: int
    text: str
    loses_data: bool = False
    is_null: bool = False  # a key without a value, which is no loss if it is a field of the schema


@dataclass
class Document:
    data: Any
    root: Place
    remarks: list[Remark] = field(default_factory=list)

    def place(self, location: Location) -> Place:
        """The place of `location` or, if it is absent, of its nearest ancestor."""
        place = self.root
        for step in location:
            if not place.parts or step not in place.parts:
                break
            place = place.parts[step]
        return place


def parse(data: bytes) -> list[Document]:
    """The documents in a file, less the empty ones. Raises `Unreadable`."""
    graph_limits.check_edges(data, decoding.LOADER)
    text = decoding.decode(data)
    events = decoding.events(text)
    try:
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        documents = [_Composer(events).document() for _ in starts]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise Unreadable(line, f"YAML cannot hold the character U+{error.character:04X}; remove it") from None
    return [document for document in documents if document.data is not None]


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> Unreadable:
    number = error.problem_mark.line if error.problem_mark else 0
    message = f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != number:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    line = "".join(text.splitlines()[number : number + 1])
    if re.match(r" *\t", line):
        message += "; indent with spaces, not tabs"
    elif line.startswith("```"):
        message += "; remove the Markdown fence"
    elif comment := re.search(r"(?m)^\s*(//|/\*)", text) if text.lstrip().startswith(("{", "/")) else None:
        commented = text.count("\n", 0, comment.start(1)) + 1
        message += f"; JSON has no comments, so remove the one on line {commented}"
    elif space := re.search("(?m)^[^#\n]*[:-]\xa0|^ *\xa0", text):
        spaced = text.count("\n", 0, space.start()) + 1
        message += f"; line {spaced} has a no-break space where YAML needs a plain one"
    return Unreadable(number + 1, message)


class _Value(NamedTuple):
    data: Any
    place: Place
    size: int  # with aliases expanded


class _Composer:
    """Builds one document from the parser's events. An alias shares its anchor's data."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, _Value] = {}
        self.remarks: list[Remark] = []
        self.expansion = self.values = 0
        self.in_brackets = False

    def document(self) -> Document:
        value = self._value(next(self.events), ())
        return Document(value.data, value.place, self.remarks)

    def _value(self, event: Any, at: Location) -> _Value:
        line = event.start_mark.line + 1
        if len(at) > _DEPTH:
            raise Unreadable(line, f"values are nested more than {limits.NESTING} deep, which is the limit")
        self.values += 1
        if self.values > 2 * limits.VALUES:  # keys count here too
            raise Unreadable(line, f"it holds more than the limit of {limits.VALUES:,} values")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        if event.tag and event.tag != "!" and event.tag.removeprefix(_TAG) not in _KNOWN_TAGS:
            raise Unreadable(
                line, f"the tag {event.tag} means nothing in a manifest; put the value in quotes"
            )
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, at, line)
        else:
            outside, self.in_brackets = self.in_brackets, bool(event.flow_style)
            value = (self._sequence if isinstance(event, yaml.SequenceStartEvent) else self._mapping)(
                at, line
            )
            self.in_brackets = outside
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def _alias(self, name: str, line: int) -> _Value:
        if name not in self.anchors:
            raise Unreadable(line, f"*{name} names no anchor that ends before it; if it is text, quote it")
        self.expansion += self.anchors[name].size
        if self.expansion > limits.ALIAS_BYTES:
            raise Unreadable(line, f"aliases expand to more than the limit of {limits.ALIAS_BYTES >> 20} MiB")
        return self.anchors[name]

    def _scalar(self, event: yaml.ScalarEvent, at: Location, line: int) -> _Value:
        tag = (event.tag or "").removeprefix(_TAG)
        try:
            if tag == "binary":
                scalar = scalars.Scalar(base64.b64decode(event.value).decode(errors="replace"))
            elif tag in ("str", "!") or (event.style and not tag):
                scalar = scalars.Scalar(event.value)
            else:
                scalar = scalars.resolve(event.value)
        except ValueError as error:
            raise Unreadable(line, str(error)) from None
        if scalar.warning:
            self.remarks.append(Remark(at, line, scalar.warning))
        elif self.in_brackets and not event.style and "?" in event.value:
            text = f"kubectl refuses a ? between brackets or braces; put {event.value} in quotes"
            self.remarks.append(Remark(at, line, text, loses_data=True))
        place = Place(line, None, scalar.spelt_as_float, event.style == "|")
        return _Value(scalar.value, place, len(event.value) + 8)

    def _sequence(self, at: Location, line: int) -> _Value:
        items: list[_Value] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self._value(event, (*at, len(items))))
        place = Place(line, {position: item.place for position, item in enumerate(items)})
        return _Value([item.data for item in items], place, sum(item.size for item in items) + 8)

    def _mapping(self, at: Location, line: int) -> _Value:
        data: dict[str, Any] = {}
        places: dict[str, Place] = {}
        written: dict[str, int] = {}
        size = 8
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key_line = event.start_mark.line + 1
            if isinstance(event, yaml.ScalarEvent) and event.value == "<<" and not event.style:
                value = self._value(next(self.events), (*at, "<<"))
                merged, merged_places = _merged(value, key_line)
                for key in sorted(merged.keys() & written.keys()):
                    text = f"kubectl lets << replace {key!r} from line {written[key]}; put << first"
                    self.remarks.append(Remark((*at, key), key_line, text, loses_data=True))
                data |= merged
                places |= merged_places
            else:
                key = self._key(event, at, key_line)
                if key in written:
                    text = f"the key {key!r} is also on line {written[key]}; remove one of them"
                    self.remarks.append(Remark((*at, key), key_line, text, loses_data=True))
                written[key] = key_line
                value = self._value(next(self.events), (*at, key))
                data[key], places[key] = value.data, value.place._replace(line=key_line)
                size += len(key)
                if value.data is None:
                    text = f'`kubectl apply` drops the key {key!r}, as it is null; write {{$value: "null"}}'
                    self.remarks.append(Remark((*at, key), key_line, text, is_null=True))
            size += value.size
        return _Value(dict(sorted(data.items())), Place(line, places), size)  # the API server sorts keys

    def _key(self, event: Any, at: Location, line: int) -> str:
        remarks = len(self.remarks)
        key = self._value(event, (*at, "")).data
        del self.remarks[remarks:]
        if isinstance(key, str):
            return key
        if key is None or isinstance(key, dict | list):
            raise Unreadable(line, "a key must be text; put it in quotes (a manifest has no {{ templates }})")
        text, spelling = scalars.as_key(key), getattr(event, "value", None)
        if spelling in (text, None):
            return text
        if spelling == "on" and at[-3:-1] in (("spec", "notify"), ("dispatch", "notify")):
            return "on"  # the schema takes it in either spelling
        problem = f'kubectl reads the key {spelling} as "{text}"; write "{spelling}", in quotes'
        self.remarks.append(Remark((*at, spelling), line, problem, loses_data=True))
        return str(spelling)


def _merged(value: _Value, line: int) -> tuple[dict[str, Any], dict[str, Place]]:
    """The data and places that a `<<` key adds. Of several maps, the first wins."""
    sources = [(value.data, value.place)]
    if isinstance(value.data, list):
        sources = list(zip(value.data, (value.place.parts or {}).values(), strict=True))
    data: dict[str, Any] = {}
    places: dict[str, Place] = {}
    for source, place in reversed(sources):
        if not isinstance(source, dict):
            raise Unreadable(line, "<< takes a map or a list of maps")
        data |= source
        places |= place.parts or {}
    return data, places
