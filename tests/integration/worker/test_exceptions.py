"""A task's exception comes back as its own type, with its own message and attributes."""

import errno

SOURCE = """
    import dataclasses, json, subprocess, threading, urllib.error

    class Missing(Exception):
        def __init__(self, number):
            super().__init__(f"no sample {number}")
            self.number = number

    class Refused(Exception):
        __slots__ = ("code",)
        def __init__(self, host, port, *, code):
            super().__init__(f"{host}:{port} said {code}")
            self.code = code

    class Gone(FileNotFoundError):
        def __init__(self, path):
            super().__init__(2, "gone", path)

    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        size: int

    class Batch(ExceptionGroup):
        def __new__(cls, errors):
            return super().__new__(cls, "batch", errors)
        def __init__(self, errors):
            super().__init__("batch", errors)

    def having(error, **attributes):
        vars(error).update(attributes)
        return error

    def fail(expression):
        raise eval(expression)

    def give(expression):
        return eval(expression)
"""
LOCK = "threading.Lock()"
CASES = {
    "Missing(7)": ("Missing", "no sample 7", {"number": 7, "args": ("no sample 7",)}),
    "Refused('db', 5, code=9)": ("Refused", "db:5 said 9", {"code": 9}),
    "Gone('a')": ("Gone", "[Errno 2] gone: 'a'", {"errno": errno.ENOENT, "filename": "a"}),
    "OSError(13, 'no', 'a', None, 'b')": ("PermissionError", "[Errno 13] no: 'a' -> 'b'", {"filename2": "b"}),
    "OSError('plain')": ("OSError", "plain", {"errno": None}),
    "Frozen(3)": ("Frozen", "3", {"size": 3}),
    "KeyError('k')": ("KeyError", "'k'", {}),
    "ValueError('x' * 100_000)": ("ValueError", "x" * 100_000, {}),
    "subprocess.CalledProcessError(returncode=2, cmd='ls')": (
        "CalledProcessError",
        "Command 'ls' returned non-zero exit status 2.",
        {"returncode": 2},
    ),
    "urllib.error.HTTPError('u', 404, 'Lost', {}, None)": (
        "HTTPError",
        "HTTP Error 404: Lost",
        {"code": 404},
    ),
    "having(json.JSONDecodeError('bad', 'doc', 1), __notes__=['n'])": (
        "JSONDecodeError",
        "bad: line 1 column 2 (char 1)",
        {"pos": 1, "__notes__": ["n"]},
    ),
    f"having(Missing(1), lock={LOCK}, __notes__=['n'])": ("Missing", "no sample 1", {"__notes__": ["n"]}),
    "having(Missing(2), table=bytes(17 << 20))": ("Missing", "no sample 2", {"number": 2}),
}


async def test_an_exception_keeps_its_type_message_and_attributes(linked):
    await linked.define(SOURCE)
    for expression, (kind, message, attributes) in CASES.items():
        error = linked.decode((await linked.failure("fail", expression)).exception)
        assert (type(error).__name__, str(error)) == (kind, message)
        assert {name: getattr(error, name) for name in attributes} == attributes
    assert sum(map(len, linked.objects.values())) < 2 << 20

    nested = f"Batch([Missing(1), ExceptionGroup('inner', [having(Missing(2), lock={LOCK})])])"
    group = linked.decode((await linked.failure("fail", nested)).exception)
    first, inner = group.exceptions
    assert [str(group), str(first), str(inner.exceptions[0])] == [
        "batch (2 sub-exceptions)",
        "no sample 1",
        "no sample 2",
    ]
    assert "lock" in inner.exceptions[0].lock
    assert str((await linked.run("give", "{'error': Missing(4)}"))["error"]) == "no sample 4"


async def test_a_failure_is_reported_though_the_store_refuses_its_exception(linked):
    await linked.define(SOURCE)
    linked.store_status = 400
    failure = await linked.failure("fail", "having(Missing(1), detail='x' * 9000)")
    assert (failure.reason, failure.message, failure.exception) == ("Exception", "Missing: no sample 1", None)


async def test_a_long_exception_that_holds_a_secret_is_not_stored(operator):
    await operator.start_agent(password="hunter-two")
    await operator.define(SOURCE)
    env = {"P": {"$secret": {"name": "db", "key": "password"}}}
    failure = await operator.failure("fail", "having(Missing(1), x='x' * 9000 + 'hunter-' + 'two')", env=env)
    assert (failure.message, failure.exception, operator.objects) == ("Missing: no sample 1", None, {})
