"""The image's and the compose file's commands, run as plain processes on loopback."""

import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from distributed import Client

from tests.http.calls import answer, finished, three_blobs
from tests.server import Server, environment, wait_until

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")


def instructions(keyword):
    return re.findall(rf"^{keyword} (.*)", DOCKERFILE, re.MULTILINE)


def installed(command):
    """The command, with its program taken from this environment."""
    return [str(Path(sys.executable).with_name(command[0])), *command[1:]]


def exec_form(instruction):
    return installed(json.loads(instruction[instruction.index("[") :]))


def on_this_machine(variables, folder):
    """The image's variables and these, with the volume in `folder` and the server on loopback."""
    image = dict(pair.split("=") for line in instructions("ENV") for pair in line.split())
    del image["BIRCHSTREAM_CACHE"]
    for made in re.findall(r" /data/(\w+)", " ".join(instructions("RUN"))):
        (folder / made).mkdir(exist_ok=True)
    moved = {name: re.sub("^/data", str(folder), value) for name, value in (image | variables).items()}
    return moved | {"BIRCHSTREAM_HOST": "127.0.0.1", "BIRCHSTREAM_PORT": "0"}


class Container(Server):
    def __init__(self, folder, command, variables):
        variables = on_this_machine(variables, folder)
        super().__init__(folder, token=variables.pop("BIRCHSTREAM_TOKEN"), env=variables)
        self.command = lambda: command


@pytest.fixture(scope="module")
def services():
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH (conda-forge has it)")
    command = ["docker-compose", "config", "--format", "json"]
    untold = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert untold.returncode and "BIRCHSTREAM_TOKEN" in untold.stderr
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment(BIRCHSTREAM_TOKEN="t")))[
        "services"
    ]


def test_the_images_commands(tmp_path):
    assert instructions("USER")[-1] not in ("root", "0")
    assert all((ROOT / source).exists() for line in instructions("COPY") for source in line.split()[:-1])
    subprocess.run(exec_form(instructions("RUN")[-1]), env=environment(), check=True)
    with Container(tmp_path, exec_form(instructions("CMD")[0]), {"BIRCHSTREAM_TOKEN": "t"}) as api:

        def healthy():
            check, variables = (
                exec_form(instructions("HEALTHCHECK")[0]),
                environment(BIRCHSTREAM_PORT=api.port),
            )
            return subprocess.run(check, env=variables, capture_output=True).returncode == 0

        answer(api.http.post("/streams/a/points", json=[[1, 2]]))
        assert healthy() and (tmp_path / "state" / "streams").is_dir()
        assert api.stop() == 0 and not healthy()


def test_only_the_api_has_a_port_and_workers_share_its_volume(services):
    assert [port["host_ip"] for port in services["api"]["ports"]] == ["127.0.0.1"]
    assert not any({"ports", "network_mode"} & services[name].keys() for name in ("scheduler", "worker"))
    assert services["worker"]["volumes"] == services["api"]["volumes"]
    assert "container_name" not in services["worker"]


def test_a_job_runs_on_the_compose_files_workers(services, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def local(text):
        return (
            text.replace("8786", str(port))
            .replace("//scheduler", "//127.0.0.1")
            .replace("'scheduler'", "'127.0.0.1'")
        )

    def command(name):
        return installed([*map(local, services[name]["command"]), "--host", "127.0.0.1"])

    def variables(name):
        return {key: local(value) for key, value in services[name].get("environment", {}).items()}

    with ExitStack() as running:
        for name in ("scheduler", "worker"):
            env = environment(**on_this_machine(variables(name), tmp_path))
            process = subprocess.Popen(command(name), env=env, cwd=tmp_path)
            running.callback(process.wait, 60)
            running.callback(process.terminate)
        api = running.enter_context(Container(tmp_path, command("api"), variables("api")))
        check = installed([local(part) for part in services["scheduler"]["healthcheck"]["test"][1:]])
        wait_until(lambda: subprocess.run(check, capture_output=True).returncode == 0)
        cluster = running.enter_context(Client(f"tcp://127.0.0.1:{port}", set_as_default=False))
        cluster.wait_for_workers(1, timeout=120)
        (tmp_path / "files" / "a.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in three_blobs()))
        body = {"input": "a.csv", "output": "b.parquet", "k": 3}
        job = finished(api.http, answer(api.http.post("/jobs", json=body), 202))
        assert job["state"] == "done", api.log
        assert len(pq.read_table(tmp_path / "files" / "b.parquet")["cluster"].unique()) == 3
        assert all(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())
