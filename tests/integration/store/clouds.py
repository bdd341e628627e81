"""What every kind of bucket must do."""

import json

import pytest
from tests.integration.shell import Shell
from tests.integration.store.test_runs import Run

from towline_operator.store import open_store
from towline_operator.store.base import NoSuchObject, read_whole


async def check_operations(url):
    store = open_store(url)
    await store.put("v1/ns/one/objects/a", b"abc")
    await store.copy("v1/ns/one/objects/a", "v1/ns/two/objects/a")
    assert await store.folders("v1/ns/") == ["one", "two"]
    await store.delete("v1/ns/one/")
    assert await store.names("v1/ns/") == ["two/objects/a"]
    assert (await store.size("v1/ns/two/objects/a"), await store.size("v1/ns/one/objects/a")) == (3, None)
    assert await read_whole(store, "v1/ns/two/objects/a") == b"abc"
    with pytest.raises(NoSuchObject):
        await read_whole(store, "v1/ns/one/objects/a")
    with pytest.raises(NoSuchObject):
        await store.copy("v1/ns/one/objects/a", "v1/ns/three/objects/a")


def check_a_value_passes_between_workers(directory, bucket):
    run = Run(directory, bucket)
    try:
        run.start(20)
        run.first.open()
        assert json.loads(run.finish()) == {"size": 20 * 10**6, "intact": True, "moved": True}
    finally:
        run.close()


def check_a_task_reads_what_another_published(directory, bucket):
    write = {"command": ["sh", "-c", "mkdir -p out/deep; printf a > out/a; printf b > out/deep/b"]}
    write |= {"name": "write", "outputs": {"out": "out"}, "publish": {"out": bucket.url}}
    read = {"name": "read", "command": ["cat", "one", "all/deep/b"], "dependsOn": ["write"]}
    read |= {"inputs": {"one": f"{bucket.url}/a", "all": bucket.url}}
    shell = Shell(directory)
    assert json.loads(shell.towline("run", shell.manifest("urls", tasks=[write, read])).stdout) == "ab"
