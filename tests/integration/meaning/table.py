"""The ways in which programs usually define things. Each has a plain function `body`, which calls tasks."""

HEAD = """
import abc, collections, contextlib, dataclasses, enum, functools, os, pickle, threading, typing
import towline
from towline import task
"""

PROGRAMS = {
    "closure_in_a_loop": """
        def body():
            scale = task(lambda value: value * factor)
            found = []
            for factor in (1, 2, 3, 1):
                found.append(scale(10))
            return found
    """,
    "global_rebound": """
        RATE = 1
        def helper(x): return x * RATE
        @task
        def step(x): return helper(x)
        def body():
            global RATE
            found = [step(2)]
            for RATE in (5, 7, 1):
                found.append(step(2))
            return found
    """,
    "global_changed_in_place": """
        TABLE = {"a": [1]}
        @task
        def step(): return sum(TABLE["a"])
        @task
        def other(): return len(TABLE["a"])
        def body():
            first = step()
            TABLE["a"].append(5)
            found = [first, other(), step()]
            TABLE["a"].pop()
            return [*found, step()]
    """,
    "object_changed_in_place": """
        @dataclasses.dataclass
        class Config:
            depth: int = 1
        CONFIG = Config()
        @task
        def step(): return CONFIG.depth
        def body():
            alias, found = CONFIG, []
            for alias.depth in (4, 5, 1):
                found.append(step())
            return found
    """,
    "class_attribute_changed": """
        class Config:
            depth = 1
            @classmethod
            def twice(cls): return 2 * cls.depth
        @task
        def step(): return Config.twice()
        def body():
            found = []
            for Config.depth in (4, 5, 1):
                found.append(step())
            return found
    """,
    "function_replaced": """
        def helper(): return "old"
        @task
        def step(): return helper()
        def body():
            global helper
            first, old = step(), helper
            helper = lambda: old() + " and new"
            second = step()
            helper = old
            return [first, second, step()]
    """,
    "argument_changed_later": """
        @task
        def step(values, box): return [sum(values), len(box)]
        def body():
            values, box, found = [], set(), []
            for n in range(3):
                values.append(n), box.add(n)
                found.append(step(values, box))
            return found
    """,
    "defaults_and_markers": """
        MISSING = object()
        N = 4
        @task
        def first(x=MISSING, n=N): return [x is MISSING, n]
        @task
        def second(x=MISSING, *, more=[1]): return [x is MISSING, more]
        N = 5
        def body(): return [first(), second(), second(3)]
    """,
    "default_changed_in_place": """
        def body():
            def count(rows=[]): return len(rows)
            first = task(count)()
            count.__defaults__[0].append(1)
            return [first, task(count)()]
    """,
    "closure_of_a_factory": """
        def make():
            level = 0
            def read(): return level
            def write(n):
                nonlocal level
                level = n
            return read, write
        get_level, set_level = make()
        @task
        def step(): return get_level()
        def body(): return [set_level(n) or step() for n in (4, 0)]
    """,
    "partials_and_methods": """
        class Scaler:
            def __init__(self, by): self.by = by
            def __call__(self, x): return x * self.by
            def add(self, x): return x + self.by
        def power(x, n): return x ** n
        cube, scaler = task(functools.partial(power, n=3)), Scaler(2)
        def body():
            found = [cube(2), task(scaler)(2), task(scaler.add)(2)]
            local = Scaler(1)
            add = task(local.add)
            for local.by in (7, 8):
                found.append(add(1))
            return found
    """,
    "decorators": """
        def plus(n):
            def decorate(function):
                @functools.wraps(function)
                def wrapper(*args): return function(*args) + n
                return wrapper
            return decorate
        @functools.lru_cache(maxsize=None)
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @functools.singledispatch
        def size(x): return 0
        @size.register
        def _(x: str): return len(x)
        @contextlib.contextmanager
        def hundred(): yield 100
        @task
        @plus(1)
        def step(n):
            with hundred() as h:
                return fib(n) + size("abc") + size(None) + h
        def body(): return step.map([5, 20])
    """,
    "enums": """
        class Grade(enum.Enum):
            GOOD = 1
            BAD = 2
            FINE = 1
        class Mode(enum.IntFlag):
            R = 1
            W = 2
        class Planet(enum.Enum):
            EARTH = (6, 2)
            def __init__(self, mass, radius): self.mass, self.radius = mass, radius
            @property
            def pull(self): return self.mass / self.radius
        class Word(str, enum.Enum):
            A = "a"
        NAMES = {Grade.GOOD: "keep", Grade.BAD: "drop"}
        @task
        def make(): return [Grade["FINE"], Mode.R | Mode.W, Planet.EARTH, Word.A]
        @task
        def use(made): return [NAMES[made[0]], made[0] is Grade.GOOD, Mode.W in made[1], made[2].pull]
        def body(): return [made := make(), use(made)]
    """,
    "records": """
        @dataclasses.dataclass(frozen=True, slots=True, order=True)
        class Point:
            x: int
            tags: tuple = dataclasses.field(default_factory=tuple)
        class Pair(typing.NamedTuple):
            left: Point
            right: int = 0
        Row = collections.namedtuple("Row", "a b")
        class Movie(typing.TypedDict):
            title: str
        T = typing.TypeVar("T")
        class Box(typing.Generic[T]):
            __slots__ = ("item",)
            def __init__(self, item): self.item = item
            def __eq__(self, other): return type(other) is Box and other.item == self.item
        KNOWN = {Point(1), Point(2)}
        @task
        def make(p): return [Pair(dataclasses.replace(p, x=2)), Row(1, 2), Movie(title="t"), Box[int](3)]
        @task
        def use(made):
            return [made[0].left in KNOWN, isinstance(made[1], Row), dataclasses.asdict(made[0][0])]
        def body(): return [made := make(Point(1)), use(made)]
    """,
    "inheritance": """
        KINDS = {}
        class Counted(abc.ABCMeta):
            def __new__(meta, name, bases, inside, **more):
                return super().__new__(meta, name, bases, inside | {"members": len(inside["unit"])}, **more)
        class Shape(metaclass=Counted):
            unit = "m"
            def __init_subclass__(cls, key): KINDS[key] = cls
            @abc.abstractmethod
            def area(self): ...
            def label(self): return self.unit
        class Square(Shape, key="square"):
            unit = "cm"
            def area(self): return 4
            @functools.cached_property
            def twice(self): return 2 * self.area()
            def label(self): return super().label() + "2"
        @task
        def step(key):
            shape = KINDS[key]()
            return [shape.twice, shape.label(), isinstance(shape, Shape), shape.members, type(shape)]
        def body(): return step("square")
    """,
    "pydantic_model": """
        import pydantic
        class User(pydantic.BaseModel):
            age: int
            @pydantic.field_validator("age")
            @classmethod
            def older(cls, age): return age + 1
        @task
        def step(user): return User(age=str(user.age))
        def body(): return step(step(User(age=1)))
    """,
    "exceptions_as_values": """
        class Refused(ValueError): ...
        def check(): raise Refused("no")
        @task
        def make():
            try:
                check()
            except Refused as error:
                return error
        @task
        def use(error): return [isinstance(error, Refused), error.args, type(error)]
        def body(): return use(make())
    """,
    "methods_see_the_later_call": """
        RATE = 1
        class Price:
            def total(self): return 10 * RATE
        @task
        def make(): return Price()
        @task
        def use(price): return price.total()
        def body():
            global RATE
            price, found = make(), []
            for RATE in (2, 3, 1):
                found += [use(price), use(Price())]
            return found
    """,
    "functions_as_values": """
        RATE = 1
        def helper(x): return x * RATE
        @task
        def pick(): return helper
        @task
        def adder(n): return lambda x: x + n
        @task
        def apply(function, x): return function(x)
        def body():
            global RATE
            found = [pick(), apply(adder(1), 1)]
            for RATE in (2, 1):
                found += [apply(helper, 3), apply(lambda x: x + RATE, 3), apply(found[0], 4)]
            return found
    """,
    "names_that_are_computed": """
        LOCK = threading.Lock()
        def do_a(): return 1
        def do_b(): return 2
        @task
        def step(name):
            with LOCK:
                return globals()["do_" + name]()
        def body(): return step.map("a b".split())
    """,
    "state_of_libraries": """
        from os import environ
        from random import choice, gauss, random, seed
        from numpy.random import default_rng, rand
        import random as module
        RNG, OWN = default_rng(), module.Random()
        @task(isolation="process")
        def draw(_): return [random(), gauss(0, 1), choice(range(10**15)), rand(), RNG.random(), OWN.random()]
        @task
        def distinct(rows): return [len(set(column)) for column in zip(*rows)]
        @task
        def seeded():
            seed(3)
            return [module.random(), random(), environ is os.environ]
        def body(): return [distinct(draw.map(range(2))), seeded()]
    """,
    "plain_pickle": """
        @dataclasses.dataclass
        class Point:
            x: int
        @task
        def step(): return pickle.loads(pickle.dumps(Point(1))) == Point(1)
        def body(): return step()
    """,
    "process_pools": """
        import concurrent.futures, joblib, multiprocessing
        @dataclasses.dataclass
        class Half:
            value: int
        OFFSET = 0
        def start(offset):
            global OFFSET
            OFFSET = offset
        def work(half): return Half(half.value + OFFSET)
        def double(x): return 2 * x
        @task(timeout=60)
        def pooled(method):
            context = multiprocessing.get_context(method)
            with concurrent.futures.ProcessPoolExecutor(1, context, start, [5]) as pool:
                return list(pool.map(work, [Half(1), Half(2)]))
        @task(timeout=60)
        def with_joblib(): return joblib.Parallel(2)(joblib.delayed(double)(x) for x in range(2))
        def body(): return [pooled.map(["fork", "spawn", "forkserver"]), with_joblib()]
        EXPECTED = [[[Half(6), Half(7)]] * 3, [0, 2]]  # here, a spawned process would not find a notebook
    """,
    "child_workflow": """
        class Level(enum.Enum):
            LOW = 1
        RATE = 1
        @task
        def leaf(x, level): return [x * RATE, level is Level.LOW, Level.LOW]
        @towline.workflow
        def child(x): return leaf(x, Level.LOW)
        @task
        def decide(x): return child(x + RATE)
        def body():
            global RATE
            found = []
            for RATE in (3, 1):
                found.append(decide(1))
            return found
    """,
    "classes_of_one_factory": """
        def make():
            class Kind: ...
            return Kind
        KINDS = [make(), make()]
        @task
        def step(made): return [isinstance(made, kind) for kind in KINDS]
        def body(): return [step(kind()) for kind in KINDS]
    """,
    "caches_and_counters": """
        import logging
        MODEL, SQUARES, CALLS = None, {}, 0
        @task
        def first(x):
            global MODEL, CALLS
            CALLS += 1
            if MODEL is None:
                MODEL = 2
            if x not in SQUARES:
                SQUARES[x] = x * x
            return MODEL * SQUARES[x]
        @task
        def second(x):
            logging.debug(f"after {CALLS} calls")
            return (MODEL or 2) * SQUARES.get(x, x * x)
        def body(): return [first.map([2, 3]), second(2), second(4)]
    """,
    "decimal_context": """
        import decimal
        @task
        def third(): return str(decimal.Decimal(1) / 3)
        def body():
            with decimal.localcontext(prec=3):
                short = third()
            return [short, third()]
    """,
    "local_class": """
        def body():
            @dataclasses.dataclass
            class Local:
                x: int
            return task(lambda made: [made == Local(1), made.x])(task(lambda: Local(1))())
    """,
    "setup": """
        WEIGHT, TABLE = 0, {}
        def prepare():
            global WEIGHT, HANDLE
            WEIGHT, HANDLE = 5, (n for n in [1])
            TABLE["a"] = 2
        class Scale:
            def read(self): return WEIGHT
        @task
        def weigh(): return [WEIGHT, TABLE["a"], type(HANDLE).__name__]
        @task
        def make(): return Scale()
        @towline.workflow
        def child(): return weigh()
        @towline.workflow(setup=[prepare])
        def body(): return [weigh(), task(lambda s: s.read() + WEIGHT)(make()), task(lambda: child())()]
        EXPECTED = [[5, 2, "generator"], 10, [5, 2, "generator"]]  # a direct call runs no setup
    """,
}
