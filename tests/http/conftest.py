import uuid

import pytest

from tests.server import Server


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """The shared server's --files."""
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="session")
def server(tmp_path_factory, files):
    """One server for all the tests that neither stop it nor need other limits."""
    with Server(tmp_path_factory.mktemp("server"), "--files", files, token="a-token") as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture
def http(server):
    return server.http


@pytest.fixture
def name():
    """A name that no other test uses."""
    return uuid.uuid4().hex[:12]


@pytest.fixture
def stream(name):
    """The path of a stream that does not exist yet."""
    return f"/streams/{name}"
