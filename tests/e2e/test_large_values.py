"""Arrays between pods, with the store on a volume."""

import json

from tests.e2e.kubectl import Operator

SOURCE = """
import os, pickle

class Block:
    def __init__(self, data):
        self.data = memoryview(data)

    def __reduce_ex__(self, protocol):
        return Block, (pickle.PickleBuffer(self.data),)

def make():
    return Block(bytearray(8 * 2**20))

def change(block):
    block.data[0] += 1
    (line,) = (line for line in open("/proc/self/maps") if "/cache/" in line)
    return [block.data[0], os.stat(line.split()[-1]).st_nlink]
"""


def test_a_buffer_is_mapped_and_passes_through_the_operators_second_process(kubectl):
    kubectl.pool(minWorkers=2, maxWorkers=2)
    away = {"required": {"awayFromTasks": ["make"]}}
    tasks = [
        {"name": "make", "call": "make"},
        {"name": "first", "call": "change", "args": [{"$from": "make"}], "placement": away},
        {"name": "second", "call": "change", "args": [{"$from": "make"}], "placement": away},
    ]
    kubectl.dispatch("arrays", source=SOURCE, tasks=tasks, result=[{"$from": "first"}, {"$from": "second"}])
    assert json.loads(kubectl.finished("arrays")["result"]) == [[1, 1], [1, 1]]
    operator = Operator()
    commands = operator.kubectl(
        "exec", operator.pod()["metadata"]["name"], "--", "sh", "-c", "cat /proc/[0-9]*/cmdline; true"
    )
    assert "transfer_process" in commands
    assert "Using the gateway" not in kubectl("logs", "--selector=towline.dev/pool", "--tail=-1")
