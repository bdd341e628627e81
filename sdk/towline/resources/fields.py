"""The base model and the field types that the resources share."""

import functools
import math
import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel

from towline.protocol import limits


class Model(BaseModel):
    """The base of specs, which users write. An unknown field is an error."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        strict=True,  # as the API server is: "3" is no number
        defer_build=True,
    )

    def to_json(self) -> dict[str, Any]:
        """As the API server holds it, with only the fields that were given."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


class Status(Model):
    """The base of what the operator writes.

    Unknown fields are ignored, since a later release may add some.
    """

    model_config = ConfigDict(extra="ignore", strict=False)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def to_text(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True)

    @classmethod
    def trusted(cls, **fields: Any) -> Self:
        """Build an instance without validation. Copying a template is faster than `model_construct`."""
        made = cast(Self, _with_defaults(cls)).__copy__()
        vars(made).update(fields)  # `model_copy` would take twice as long
        return made


@functools.cache
def _with_defaults(model: type[Status]) -> Status:
    """The template for `trusted`. Required fields are None, so that a copy keeps the class's field order."""
    required = {name: None for name, field in model.model_fields.items() if field.is_required()}
    return model.model_construct(set(), **required)


_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)"


def parse_duration(value: Any) -> float:
    seconds = value
    if isinstance(value, str) and re.fullmatch(f"({_DURATION_PART})+", value):
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_DURATION_PART, value))
    if type(seconds) not in (int, float) or not seconds >= 0:
        raise ValueError(f"{value!r} is not a duration; write one like 500ms, 30s, 5m or 1h30m")
    if seconds > limits.SECONDS:
        raise ValueError("a duration is at most 100 years")
    return float(seconds)


def format_duration(seconds: float) -> str:
    return f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"


_SCALES = {"": Decimal(1), "m": Decimal("0.001"), "k": Decimal(1000), "Ki": Decimal(1024)}
for _power, _letter in enumerate("MGTP", start=2):
    _SCALES |= {_letter: Decimal(1000) ** _power, f"{_letter}i": Decimal(1024) ** _power}


def parse_quantity(value: Any) -> float:
    pattern = r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][0-9]{1,2})?)([a-zA-Z]*)"
    match = re.fullmatch(pattern, value) if isinstance(value, str) else None
    amount = float(Decimal(match[1]) * _SCALES[match[2]]) if match and match[2] in _SCALES else value
    if type(amount) not in (int, float) or not amount >= 0:
        raise ValueError(f"{value!r} is not a quantity; write one like 2, 0.5, 500m, 512Mi or 4Gi")
    if amount and not 0.001 <= amount <= limits.QUANTITY:
        raise ValueError("a quantity is 0, or from 1m to 1000P")
    return float(amount)


def format_quantity(amount: float) -> str:
    if not float(amount).is_integer():
        return f"{math.ceil(round(amount * 1000, 6))}m"
    unit = next((unit for unit in ("Ti", "Gi", "Mi") if amount and amount % int(_SCALES[unit]) == 0), "")
    return f"{int(amount) // int(_SCALES[unit])}{unit}"


def parse_time(value: Any) -> Any:
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value


def format_time(seconds: float) -> str:
    whole, micro = divmod(round(seconds * 1e6), 1_000_000)
    return f"{_format_second(whole)}.{micro:06d}Z"


@functools.lru_cache(maxsize=256)
def _format_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00")


# In Python these three are numbers: seconds, units, and seconds since 1970.
Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": f"^({_DURATION_PART})+$", "minimum": 0}),
]
Quantity = Annotated[
    float,
    BeforeValidator(parse_quantity),
    PlainSerializer(format_quantity, when_used="json"),
    # Untyped, because int-or-string would refuse `cpu: 0.5`.
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True}),
]
Time = Annotated[
    float,
    BeforeValidator(parse_time),
    PlainSerializer(format_time, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]

Name = Annotated[str, Field(min_length=1, max_length=253)]
ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
Digest = Annotated[str, Field(max_length=64, pattern=r"^[0-9a-f]{64}$")]
Message = Annotated[str, Field(max_length=limits.MESSAGE_CHARS)]


class Condition(Status):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: Message = ""
    """Why, in a sentence."""
    last_transition_time: Time
    """When the status last changed."""


class Metadata(Status):
    """The part of an object's metadata that Towline reads."""

    name: str = ""
    generate_name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    creation_timestamp: Time | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
