"""A real `birchstream serve` process on loopback, for tests and benchmarks.

with Server(tmp_path, "--files", folder, token="secret") as server:
    server.http.post("/streams/a/points", json=[[1, 2]])
    server.kill()
    server.start()  # The same port and data folder.
"""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

BIRCHSTREAM = str(Path(sys.executable).with_name("birchstream"))
# Long enough to compile every kernel on a busy machine.
START_SECONDS = 600


def environment(**variables):
    """This process's variables, without any that would configure the server."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("BIRCHSTREAM_") or name == "BIRCHSTREAM_CACHE"
    }
    return inherited | {name: str(value) for name, value in variables.items() if value is not None}


def wait_until(condition, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return outcome


class Server:
    """Keeps its data and its log in `folder`. `http` is an httpx client that has its address and token."""

    def __init__(self, folder, *flags, token=None, env=None):
        self.data_dir = Path(folder) / "data"
        self.log_path = Path(folder) / "server.log"
        self.flags = [str(flag) for flag in flags]
        self.token = token
        self.env = environment(BIRCHSTREAM_TOKEN=token, **(env or {}))
        self.port = 0
        self.process = None
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(headers=headers, timeout=START_SECONDS, trust_env=False)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text(encoding="utf-8")

    def command(self):
        return [BIRCHSTREAM, "serve", "--data-dir", str(self.data_dir), "--port", str(self.port), *self.flags]

    def start(self):
        """Start the process, and wait until it answers."""
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(self.command(), env=self.env, stdout=log, stderr=log)
        try:
            self.port = int(wait_until(self._announced_port, START_SECONDS)[1])
            self.http.base_url = self.url
            self.http.get("/healthz").raise_for_status()
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *failure):
        self.kill()
        self.http.close()

    def _announced_port(self):
        assert self.process.poll() is None, f"The server exited:\n{self.log}"
        return re.search(r"Listening on http://\S+:(\d+)\s", self.log)
