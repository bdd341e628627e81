import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Stands in for the user's home directory, where Covalent and SSH keep their files."""
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def ssh(home):
    """The SSH plugin's arguments for a real sshd on loopback."""
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    sshd = Path(shutil.which("sshd"))
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": home / "host_key",
        "AuthorizedKeysFile": home / "user_key.pub",
        "AuthenticationMethods": "publickey",
        "PidFile": "none",
        "StrictModes": "no",
        "SetEnv": f"HOME={home} SLURM_CONF={home}/slurm.conf PATH={os.environ['PATH']!r}",
    }
    for setting, program in {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}.items():
        if (path := sshd.parents[1] / "lib/openssh" / program).exists():
            settings[setting] = path
    (home / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    # The plugin has no argument for a port, but its SSH client reads this file.
    (home / ".ssh").mkdir()
    (home / ".ssh/config").write_text(f"Host 127.0.0.1\n  Port {port}\n")

    env = {"LD_LIBRARY_PATH": os.environ.get("SSHD_LIBRARIES", "")}
    with subprocess.Popen([sshd, "-D", "-e", "-f", home / "sshd_config"], env=env) as server:
        try:
            while not _is_listening(port):
                assert server.poll() is None, "sshd has exited"
                time.sleep(0.02)
            yield {
                "hostname": "127.0.0.1",
                "username": getpass.getuser(),
                "ssh_key_file": str(home / "user_key"),
                "python_path": os.environ["REMOTE_PYTHON"],
                "remote_cache": str(home / "remote-cache"),
                "remote_workdir": str(home / "remote-work"),
                "create_unique_workdir": True,
            }
        finally:
            server.terminate()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def towline(home, tmp_path):
    """Runs the real command line."""

    def run(*args):
        env = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "SSH_"))}
        env |= {"HOME": str(home), "TOWLINE_HOME": str(tmp_path / "towline")}
        env["COVALENT_EXECUTOR_DIR"] = str(Path(__file__).parent / "plugins")
        program = Path(sys.executable).with_name("towline")
        return subprocess.run([program, *args], env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def run(towline, tmp_path):
    def run(plugin, arguments, **spec):
        executor = {"use": "covalent", "options": {"plugin": plugin, "arguments": arguments}}
        manifest = {
            "apiVersion": "towline.dev/v1alpha1",
            "kind": "Dispatch",
            "metadata": {"name": "covalent"},
            "spec": {"defaults": {"executor": executor}, **spec},
        }
        (tmp_path / "dispatch.yaml").write_text(json.dumps(manifest))
        return towline("run", "dispatch.yaml", "--workers", "1", "--slots", "2")

    return run
