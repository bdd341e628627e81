"""Runs one call of a Dask graph on a worker. Stored calls name `evaluate`, so it cannot be moved."""

from collections import Counter
from typing import Any

# An operand is the position of a value, or a list that holds a constant. The call's inputs have the first
# positions, and each step's result has the next one.
Operand = int | list[Any]
# A step lists the names of its keyword arguments; then the operands for its function, its positional
# arguments and those keywords. It is made of lists so that it travels as JSON.
EncodedStep = list[Any]


def evaluate(steps: list[EncodedStep], /, *inputs: Any) -> Any:
    """The result of the last step. Each other result is freed after its last use."""
    values = dict(enumerate(inputs))
    uses = Counter(operand for _, *operands in steps for operand in operands if isinstance(operand, int))

    def take(operand: Operand) -> Any:
        if isinstance(operand, list):
            return operand[0]
        uses[operand] -= 1
        return values[operand] if uses[operand] else values.pop(operand)

    for position, (names, *operands) in enumerate(steps, len(inputs)):
        function, *arguments = map(take, operands)
        count = len(arguments) - len(names)
        values[position] = function(*arguments[:count], **dict(zip(names, arguments[count:], strict=True)))
    return values[position]
