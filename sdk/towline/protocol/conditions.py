"""The conditions of `when`, such as `{gt: [{$from: score}, 0.9]}`. No value is converted to another type."""

import json
import operator
from collections.abc import Callable
from typing import Any

from towline.protocol import limits, references
from towline.protocol.references import BadReference

_ORDERINGS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_OPERATORS = ("eq", "ne", *_ORDERINGS, "in", "not", "all", "any")
_KINDS = {bool: "boolean", int: "number", float: "number", str: "string", list: "list", dict: "map"}


def _is_leaf(condition: Any) -> bool:
    return isinstance(condition, bool) or references.key_of(condition) is not None


def check(condition: Any) -> None:
    """Raise `BadReference` if a condition is malformed, or compares constants that cannot be compared."""
    if _is_leaf(condition):
        return
    if not isinstance(condition, dict) or len(condition) != 1:
        raise BadReference(
            "it takes a reference to a boolean, such as {$from: task}, or one condition, such as "
            "{gt: [{$from: task}, 1]}; it has no expressions"
        )
    ((name, given),) = condition.items()
    if name not in _OPERATORS:
        hint = references.suggest(str(name), (*_OPERATORS, "$from", "$param"))
        raise BadReference(f"{name!r} is not one of {', '.join(_OPERATORS)}{hint}")
    if name == "not":
        check(given)
    elif name in ("all", "any"):
        if not isinstance(given, list):
            raise BadReference(f"{name} takes a list of conditions")
        for each in given:
            check(each)
    elif not isinstance(given, list) or len(given) != 2:
        raise BadReference(f"{name} takes a list of two values")
    elif name == "in" and not references.key_of(given[1]):
        _check_list(given[1])
    elif name in _ORDERINGS and (constants := [each for each in given if not references.key_of(each)]):
        _check_order(name, *constants)


def holds(condition: Any, value_of: Callable[[Any], Any]) -> bool:
    """Evaluate a checked condition. `all` and `any` stop at the first part that decides them."""
    if _is_leaf(condition):
        if not isinstance(verdict := value_of(condition), bool):
            raise BadReference(f"it needs true or false, and got {_shown(verdict)}")
        return verdict
    ((name, given),) = condition.items()
    if name == "not":
        return not holds(given, value_of)
    if name in ("all", "any"):
        return (all if name == "all" else any)(holds(each, value_of) for each in given)
    left, right = map(value_of, given)
    if name == "in":
        _check_list(right)
        return any(_equal(left, each) for each in right)
    if name in _ORDERINGS:
        _check_order(name, left, right)
        return bool(_ORDERINGS[name](left, right))
    return _equal(left, right) is (name == "eq")


def _equal(left: Any, right: Any) -> bool:
    """Python's own `==` takes true for 1."""
    if _KINDS.get(type(left)) != _KINDS.get(type(right)):
        return False
    if isinstance(left, list):
        return len(left) == len(right) and all(map(_equal, left, right))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(_equal(left[key], right[key]) for key in left)
    return bool(left == right)


def _check_list(value: Any) -> None:
    if not isinstance(value, list):
        raise BadReference(f"in needs a list as its second value, and got {_described(value)}")


def _check_order(name: str, *values: Any) -> None:
    if {_KINDS.get(type(each)) for each in values} not in ({"number"}, {"string"}):
        got = " and ".join(map(_described, values))
        raise BadReference(f"{name} needs two numbers or two strings, and got {got}")


def _shown(value: Any) -> str:
    return limits.head(json.dumps(value), 60)


def _described(value: Any) -> str:
    return "null" if value is None else f"the {_KINDS[type(value)]} {_shown(value)}"
