"""Turns `-p` options and a template's parameters into a Python workflow's arguments, by their annotations."""

import dataclasses
import inspect
import json
import types
import typing
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

import pydantic

from towline.errors import InvalidWorkflow
from towline.manifest import parameters
from towline.protocol import limits

# In a template, these stand for the value of a parameter that takes text.
DEFAULT, REQUIRED = "<default>", "<required>"

_SIMPLE = (str, bool, int, float, list, dict, tuple, Path)
_PARSED_AS = {Path: str, tuple: list}  # on a command line, these types are written as those
_UNIONS = (typing.Union, types.UnionType)
_JSON_SCALARS = (str, bool, int, float, types.NoneType, Any, object, Ellipsis)
_JSON_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_JSON_MAPS = (dict, abc.Mapping, abc.MutableMapping)


def named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    found = inspect.signature(function).parameters.items()
    return {name: each for name, each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def _globals_of(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


def convert(function: Callable[..., Any], assignments: list[str]) -> dict[str, Any]:
    """The values that `NAME=VALUE` assignments give to parameters of `function`."""
    named = named_parameters(function)
    texts = parameters.parse(assignments, dict.fromkeys(named, str))
    return {name: _convert(named[name], text, _globals_of(function)) for name, text in texts.items()}


def bind(function: Callable[..., Any], assignments: list[str]) -> inspect.BoundArguments:
    """Bind `NAME=VALUE` assignments to the parameters of `function`, and fill in its defaults."""
    return _bound(function, convert(function, assignments))


def _bound(function: Callable[..., Any], values: dict[str, Any]) -> inspect.BoundArguments:
    bound = inspect.signature(function).bind_partial()
    bound.arguments.update(values)
    for name, each in named_parameters(function).items():
        if name not in values and each.default is each.empty:
            raise InvalidWorkflow(f"the workflow needs a value for {name!r}; add -p {name}=VALUE")
    bound.apply_defaults()
    return bound


def declare(function: Callable[..., Any]) -> dict[str, Any]:
    """The parameters of a template for `function`. One that JSON cannot express is text, as after `-p`."""
    declared: dict[str, Any] = {}
    for name, each in named_parameters(function).items():
        annotation, default = _annotation(each, _globals_of(function)), each.default
        if _takes_text(annotation, default):
            declared[name] = REQUIRED if default is each.empty else DEFAULT
        else:
            declared[name] = None if default is each.empty else default
    return declared


def _takes_text(annotation: Any, default: Any) -> bool:
    """False where the default's own type makes `-p` and a manifest give the right value."""
    if annotation in (Any, object):
        return default is not inspect.Parameter.empty and not _is_plain(default)
    is_exact = type(default) is (typing.get_origin(annotation) or annotation)
    return not (is_exact and _is_json(annotation) and _is_plain(default))


def _is_plain(value: Any) -> bool:
    with suppress(TypeError, ValueError):
        return repr(json.loads(json.dumps(value, allow_nan=False))) == repr(value)
    return False


def bind_parameters(function: Callable[..., Any], given: dict[str, Any]) -> inspect.BoundArguments:
    """Bind a run's values for the parameters that `declare` gave."""
    named, namespace, values = named_parameters(function), _globals_of(function), {}
    for name, value in given.items():
        annotation = _annotation(named[name], namespace)
        if isinstance(value, str) and annotation not in (Any, object):  # a time parameter is text too
            if value not in (DEFAULT, REQUIRED):
                values[name] = _convert(named[name], value, namespace)
        elif not _is_json(annotation) and value is not None and _is_plain(value):
            values[name] = _convert(named[name], json.dumps(value), namespace)
        elif not (isinstance(value, str) and value == DEFAULT):
            values[name] = value
    return _bound(function, values)


def _convert(parameter: inspect.Parameter, text: str, namespace: dict[str, Any]) -> Any:
    annotation = _annotation(parameter, namespace)
    choices = typing.get_args(annotation) if typing.get_origin(annotation) in _UNIONS else (annotation,)
    others = [each for each in choices if each is not types.NoneType]
    only = (typing.get_origin(others[0]) or others[0]) if len(others) == 1 else object
    if text in ("null", "None") and types.NoneType in choices and only not in (str, Path, object):
        return None
    parts = typing.get_args(others[0]) if only is tuple else others
    if only is not Path and not all(map(_is_json, parts)) and (adapter := _adapter(annotation)):
        return _validate(adapter, parameter.name, text, choices)
    default = Path if isinstance(parameter.default, Path) else type(parameter.default)
    kind: Any = next((each for each in (only, default) if each in _SIMPLE), None)
    (value,) = parameters.parse(
        [f"{parameter.name}={text}"], {parameter.name: _PARSED_AS.get(kind, kind)}
    ).values()
    return kind(value) if kind in _PARSED_AS else value


def _annotation(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    """A parameter's annotation or, if it has none that can be evaluated, the type of its default."""
    if parameter.annotation is not parameter.empty:
        with suppress(Exception):  # it may name something that is imported only for type checkers
            holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
            return typing.get_type_hints(holder, namespace)["it"]
    if parameter.default is parameter.empty or parameter.default is None:
        return Any
    return Path if isinstance(parameter.default, Path) else type(parameter.default)


def _is_json(annotation: Any) -> bool:
    """Whether `json.loads` returns values of this type with no conversion."""
    origin, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in _JSON_MAPS and parts and parts[0] not in (str, Any):
        return False
    return origin in (*_JSON_SCALARS, *_JSON_LISTS, *_JSON_MAPS, *_UNIONS) and all(map(_is_json, parts))


def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any] | None:
    """A pydantic validator for the type, or None if pydantic cannot build one, as for an array."""
    if typing.get_origin(annotation) is abc.Iterable:  # pydantic would give an iterator, good for one pass
        annotation = types.GenericAlias(list, typing.get_args(annotation))
    try:
        adapter = pydantic.TypeAdapter(annotation)
        adapter.rebuild()
    except (pydantic.PydanticUserError, NameError):
        return None
    return adapter


def _validate(adapter: pydantic.TypeAdapter[Any], name: str, text: str, choices: tuple[Any, ...]) -> Any:
    """The text is tried as a string and as JSON, and last as the name of an enum's member."""
    candidates = [text, json.dumps(text)] if text.startswith(("[", "{")) else [json.dumps(text), text]
    # A pydantic model has its own rule for unknown fields. For a dataclass, we treat one as a typo.
    extra: Any = "forbid" if any(map(dataclasses.is_dataclass, choices)) else None
    errors = []
    for candidate in candidates:
        try:
            return adapter.validate_json(candidate, extra=extra)
        except pydantic.ValidationError as error:
            errors.append(error.errors()[0])
    for each in choices:
        if isinstance(each, type) and issubclass(each, Enum) and text in each.__members__:
            return each[text]
    where = ".".join(map(str, errors[0]["loc"]))
    problem = f"{where}: {errors[0]['msg']}" if where else errors[0]["msg"]
    raise InvalidWorkflow(f"parameter {name!r} does not take {limits.head(text, 200)!r}: {problem}")
