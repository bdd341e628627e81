"""Files in and out of the working directory."""

import json
import os

import pytest
from tests.integration.worker.scripted import DISPATCH
from tests.waiting import until

from towline.data import archives, encoded
from towline.protocol import wire
from towline.store import layout


def sh(script):
    return ["sh", "-ec", script]


async def made(operator, script, **outputs):
    outcome = await operator.outcome(await operator.assign(command=sh(script), outputs=outputs))
    assert outcome.failure is None, outcome.failure
    return outcome.files


def uploaded(operator, path):
    packed = archives.pack(path, operator.directory)
    operator.objects[DISPATCH, layout.object_name(packed.digest)] = packed.path.read_bytes()
    return encoded.dumps(archives.marker(packed, path))


def downloaded(operator, text):
    body, source = json.loads(text)[encoded.STORED], operator.directory / os.urandom(4).hex()
    source.write_bytes(operator.objects[DISPATCH, layout.object_name(body["digest"])])
    archives.unpack(source, body["format"], source.with_suffix(".out"))
    return source.with_suffix(".out")


def leftovers(operator):
    scratch = operator.directory / "scratch"
    found = (path for kind in ("work", "results", "kept") for path in scratch.glob(f"*/{kind}/*"))
    return [path for path in found if not path.name.startswith("spare-")]


@pytest.fixture
async def defined(linked):
    await linked.define()
    return linked


async def test_the_outputs_of_one_task_are_the_inputs_of_another(defined):
    script = "mkdir -p d/e; echo deep > d/e/f; ln -s e/f d/link; echo 'echo ran' > run; chmod +x run; : > nil"
    files = await made(defined, script, tree="d", program="run", empty="nil")
    assert (downloaded(defined, files["tree"]) / "link").read_text() == "deep\n"
    task_files = {"in/tree": files["tree"], "bin/go": files["program"], "absent": "null"}
    check = sh("cat in/tree/link in/tree/more; bin/go; ls")
    assign = {"files": {"in/tree/more": files["empty"]}}
    assert await defined.run(command=check, files=task_files, assign=assign) == "deep\nran\nbin\nin"
    await until(lambda: not leftovers(defined))


async def test_a_shared_input_is_downloaded_once_and_each_task_may_change_its_own(defined, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/a").write_text("first\n")
    files = {"d": uploaded(defined, tmp_path / "tree"), "f": uploaded(defined, tmp_path / "tree/a")}
    for _ in range(3):
        script = sh("cat d/a f; echo spoilt >> f; echo spoilt >> d/a")
        assert await defined.run(command=script, files=files) == "first\nfirst"
    assert [method for method, *_ in defined.transfers].count("GET") == 2


@pytest.mark.parametrize("count", [0, 3, 60])
async def test_the_files_of_many_items_become_a_numbered_directory(defined, tmp_path, count):
    markers = []
    for number in range(count):
        (tmp_path / "item").write_text(f"item {number}")
        markers.append("null" if number == 1 else uploaded(defined, tmp_path / "item"))
    text, data = encoded.store_if_large(f"[{','.join(markers)}]")
    assert bool(data) == (count == 60)
    if data:
        defined.objects[DISPATCH, layout.object_name(encoded.digest_of(data))] = data
    lines = await defined.run(command=sh("cd all; grep -r '' . || :"), files={"all": text}, parse="lines")
    assert sorted(lines) == sorted(f"./{n}:item {n}" for n in range(count) if n != 1)


async def test_a_missing_output_fails_the_task_by_name(defined):
    failure = await defined.failure(command=["touch", "modle.bin"], outputs={"model": "model.bin"})
    assert failure.reason == "MissingOutput"
    assert "'model' (model.bin) is missing; the working directory holds modle.bin" in failure.message


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("ln -s $OUTSIDE/private out", "out"),
        ("ln -s $OUTSIDE out", "out/private"),
        ("mkdir out; ln -s $OUTSIDE/private out/link", "out"),
        ('rmdir "$PWD"; ln -s $OUTSIDE "$PWD"', "private"),
        (":", "../../../../outside/private"),
    ],
)
async def test_an_output_cannot_lead_out_of_the_working_directory(defined, tmp_path, script, path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_text("private")
    env = {"OUTSIDE": str(outside)}
    failure = await defined.failure(command=sh(script), env=env, outputs={"o": path}, keep_workdir=True)
    assert failure.reason == "MissingOutput"
    assert "leads out" in failure.message
    assert not any(b"private" in data for data in defined.objects.values())
    await until(lambda: not leftovers(defined))
    assert (outside / "private").exists()


async def test_inputs_and_stdout_cannot_be_put_outside_or_over_each_other(defined, tmp_path):
    (tmp_path / "a").write_text("a")
    file, target = uploaded(defined, tmp_path / "a"), str(tmp_path / "escaped")
    for fields, words in [
        ({"files": {target: file}}, "leads out"),
        ({"files": {"../escaped": file}}, "leads out"),
        ({"stdout": target}, "leads out"),
        ({"files": {"a": file, "./a": file}}, "another is in its place"),
        ({"files": {"a": defined.store(bytes(10_000))}}, "not a file"),
    ]:
        failure = await defined.failure(command=["true"], **fields)
        assert failure.reason == "BadInput"
        assert words in failure.message
    assert not list(tmp_path.rglob("escaped"))


async def test_stdout_goes_to_a_file_and_leaves_no_result(defined):
    script = sh("echo data; echo progress >&2")
    assignment = await defined.assign(command=script, stdout="out/text", outputs={"text": "out/text"})
    outcome = await defined.outcome(assignment)
    assert downloaded(defined, outcome.files["text"]).read_text() == "data\n"
    assert (outcome.result, defined.log()) == ("null", "progress\n")


@pytest.mark.parametrize(
    ("ending", "fields", "reason"),
    [
        ("exit 3", {}, "CommandFailed"),
        ("kill -9 $PPID", {}, "Crashed"),
        ("sleep 60", {"timeout": 2}, "Timeout"),
        (":", {"outputs": {"o": "o"}}, "MissingOutput"),
    ],
)
async def test_the_working_directory_of_a_failure_is_kept(defined, ending, fields, reason):
    script = sh(f"echo clue > note; mkfifo pipe; ln -s .. up; {ending}")
    failure = await defined.failure(command=script, keep_workdir=True, **fields)
    assert failure.reason == reason
    kept = downloaded(defined, failure.workdir)
    assert {path.name: path.read_text() for path in kept.iterdir()} == {"note": "clue\n"}
    await until(lambda: not leftovers(defined))


async def test_no_working_directory_is_kept_after_success_or_cancellation(defined, gate):
    assert await defined.run(command=["touch", "note"], keep_workdir=True) == ""
    assignment = await defined.assign(command=gate.command, keep_workdir=True)
    await gate.reached()
    await defined.send(wire.Cancel([assignment]))
    assert (await defined.outcome(assignment)).failure.workdir is None
    assert not [name for _, name in defined.objects if name.startswith("objects/")]
    await until(lambda: not leftovers(defined))
