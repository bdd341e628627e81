"""Random programs that change their state between calls, and put it back at the end."""

import random

STATE = """
A, B, ITEMS, MAP = 1, 2, [1], {"k": 1}
class Kind(enum.Enum):
    X = 1
    Y = 2
@dataclasses.dataclass
class Cell:
    n: int
    bias = 0
    def get(self): return self.n + self.bias + B
CELL = Cell(1)
def wrap(function):
    @functools.wraps(function)
    def wrapper(x): return function(x) + A
    return wrapper
"""
TERMS = ["x", "A", "B", "sum(ITEMS)", "MAP['k']", "CELL.n", "CELL.get()", "Cell(x).get()", "Kind.Y.value"]
CHANGES = [
    "A = {n}",
    "B += {n}",
    "ITEMS.append({n})",
    "ITEMS = [{n}]",
    "MAP['k'] = {n}",
    "CELL.n = {n}",
    "CELL = Cell({n})",
    "Cell.bias = {n}",
    "local = {n}",
    "held.append({n})",
]
DEFINITIONS = [
    "def {name}(x): return {body}",
    "{name} = lambda x: {body}",
    "@wrap\ndef {name}(x): return {body}",
    "def {name}(x, extra=A): return extra + {body}",
    "{name} = functools.partial(lambda extra, x: extra + {body}, 3)",
]


def program(seed):
    rng, functions, lines = random.Random(seed), [], [STATE]

    def expression(*more):
        terms = [*TERMS, *more, *(f"{name}(x)" for name in functions)]
        return " + ".join(f"{rng.randint(1, 9)} * {rng.choice(terms)}" for _ in range(rng.randint(1, 3)))

    for number in range(4):
        lines.append(rng.choice(DEFINITIONS).format(name=f"f{number}", body=expression()))
        functions.append(f"f{number}")
    lines += [f"@task\ndef t{number}(x): return {expression()}" for number in range(2)]
    lines += ["@task\ndef box(x): return Cell(x)", "@task\ndef unbox(cell): return cell.get()"]
    body = ["global A, B, ITEMS, CELL", "local, held, found = 1, [], [0]"]
    body.append(f"t2 = task(lambda x: local + sum(held) + {expression('local')})")
    for _ in range(14):
        if rng.random() < 0.6:
            body.append(rng.choice(CHANGES).format(n=rng.randint(2, 9)))
        called = rng.choice(["t0", "t1", "t2", f"task({rng.choice(functions)})"])
        x = rng.choice(["2", "found[-1]"])
        body.append(f"found.append({rng.choice([f'{called}({x})'] * 3 + [f'unbox(box({x}))'])})")
    body.append("found += [t0.map([1, 2]), box(found[-1])]")
    body.append("A, B, ITEMS, CELL, MAP['k'], Cell.bias = 1, 2, [1], Cell(1), 1, 0")
    return "\n".join([*lines, "def body():", *(f"    {line}" for line in [*body, "return found"])])
