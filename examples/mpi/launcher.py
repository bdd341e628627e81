"""Runs a program under Open MPI 4 across the members of a gang, with no SSH.

mpirun starts a daemon on each other host through ssh. Here it is given `echo` in place of ssh, so it prints
each daemon's command, and rank 0 sends that to a member.
"""

import os
import socket
import subprocess

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

import towline

LAUNCH = "launch-on-member"


def mpirun(*program: str) -> str | None:
    """Call this in each member. Rank 0 gets the program's output, and the others None."""
    metadata = towline.task_metadata()
    host, _, port = metadata["leader_address"].rpartition(":")
    leader = host.strip("[]"), int(port)
    # Members may share a machine, where their daemons must not share a directory.
    env = os.environ | {"TMPDIR": os.getcwd(), "MEMBER_DIRECTORY": os.getcwd()}
    if metadata["rank"] == 0:
        return lead(program, leader, metadata["size"], env)
    with connect(leader) as connection, connection.makefile() as lines:
        subprocess.run(["sh", "-c", lines.readline()], env=env, check=True)
    return None


@retry(retry=retry_if_exception_type(ConnectionError), wait=wait_fixed(0.1), stop=stop_after_delay(60))
def connect(leader: tuple[str, int]) -> socket.socket:
    return socket.create_connection(leader)


def lead(program: tuple[str, ...], leader: tuple[str, int], size: int, env: dict[str, str]) -> str:
    settings = {
        "plm_rsh_agent": f"echo {LAUNCH}",
        "plm_rsh_no_tree_spawn": "1",
        "if_base_do_not_resolve": "1",  # the members' names are only labels
        "pml": "ob1",
        "btl": "self,tcp",
    }
    if leader[0] == "127.0.0.1":
        settings |= {"oob_tcp_if_include": "lo", "btl_tcp_if_include": "lo"}
    command = ["mpirun", "--allow-run-as-root", "--leave-session-attached", "--bind-to", "none"]
    command += ["--host", ",".join(["localhost", *(f"member-{rank}" for rank in range(1, size))])]
    command += ["sh", "-c", 'cd "$MEMBER_DIRECTORY" && exec "$@"', "sh", *program]
    env = env | {f"OMPI_MCA_{name}": value for name, value in settings.items()}
    output = []
    with (
        socket.create_server(
            leader, family=socket.AF_INET6 if ":" in leader[0] else socket.AF_INET
        ) as server,
        subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        ) as job,
    ):
        for line in job.stdout:
            if line.startswith(LAUNCH):
                with server.accept()[0] as member:
                    member.sendall(line.split(maxsplit=2)[2].encode())
            else:
                output.append(line)
    if job.returncode:
        raise RuntimeError(f"mpirun exited with status {job.returncode}: {''.join(output)[-1000:]}")
    return "".join(output)
