"""An adaptive ensemble. Each replica cools a sample in rounds, until it is as warm as a shared bath.

    towline run examples/ensemble/ensemble.py:ensemble -p pause=2    # stop it midway, in any way
    towline retry --local @latest                                    # goes on from what has finished
    towline download --local @latest                                 # the trajectory of every round

The result is the number of rounds that each replica needed.
"""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import towline

BATH = 300
TOLERANCE = 5

# Stands in for a simulation code: each step halves the distance to the bath's temperature.
COOLING = """BEGIN {
    system("sleep " (pause + 0))
    for (step = 0; step < 3; step++) printf "%.6f\\n", now = (now + bath) / 2
}"""


class Thermometer(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(BATH).encode())

    def log_message(self, *_: object) -> None:
        pass


@towline.task(service={"readiness": {"http_path": "/"}})
def thermometer() -> str:
    """A service never returns. The tasks that use it get its address."""
    ThreadingHTTPServer(("", towline.task_metadata()["service_port"]), Thermometer).serve_forever()
    raise RuntimeError("the server has stopped")


def simulate(temperature: float, pause: float) -> None:
    settings = ["-v", f"now={temperature}", "-v", f"bath={BATH}", "-v", f"pause={pause}"]
    program = towline.command("awk", name="simulate", stdout="out.txt", outputs={"trajectory": "out.txt"})
    return program(*settings, COOLING)


@towline.task
def analyse(address: str) -> dict[str, float]:
    temperature = float(Path("trajectory.txt").read_text().split()[-1])
    with build_opener(ProxyHandler({})).open(f"http://{address}/", timeout=30) as answer:
        return {"temperature": temperature, "excess": temperature - float(answer.read())}


@towline.task
def go_on(state: dict[str, float], replica: int, address: str, rounds: int, pause: float) -> int:
    if state["excess"] < TOLERANCE:
        return rounds
    return one_round(replica, state["temperature"], address, rounds + 1, pause)  # runs as a child workflow


@towline.workflow
def one_round(replica: int, temperature: float, address: str, rounds: int, pause: float) -> int:
    with towline.Pipeline(f"replica-{replica}"):
        with towline.Stage("simulation"):
            simulation = simulate(temperature, pause)
        with towline.Stage("analysis") as analysis:
            trajectory = towline.output(simulation, "trajectory")
            state = analyse.with_options(inputs={"trajectory.txt": trajectory})(address)
        return analysis.decide(go_on, state, replica, address, rounds, pause)


@towline.workflow
def ensemble(replicas: int = 8, pause: float = 0.0) -> list[int]:
    address = thermometer()
    return [one_round(replica, BATH + 10 * 2**replica, address, 1, pause) for replica in range(replicas)]


if __name__ == "__main__":
    print(ensemble.run())
