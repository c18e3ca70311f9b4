"""A load client on bare sockets. It only writes prepared bytes, so the server is what gets measured."""

import itertools
import re
import selectors
import socket
import time
import uuid
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from benchmarks.common import blobs

ARROW = "application/vnd.apache.arrow.stream"
JSON = "application/json"
WIDTH = 16
CENTRES = 3 * np.random.default_rng([0, WIDTH]).standard_normal((50, WIDTH))
_LENGTH = re.compile(rb"content-length: (\d+)\r\n(?:.+\r\n)*\r\n")


class Load(NamedTuple):
    requests: int
    seconds: float
    client_cpu: float
    """The share of one core that the load client took."""

    @property
    def rate(self):
        return self.requests / self.seconds


def rows(count, seed):
    return blobs(CENTRES, count, seed).rows


def json_body(values):
    return msgspec.json.encode({"points": values.tolist()})


def arrow_body(values):
    """One named column for each feature, as a data frame gives."""
    table = pa.table({f"x{i}": column for i, column in enumerate(values.T)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


class Connection:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received = b""

    def send(self, method, path, body=b"", headers=""):
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
        sent = self.socket.sendmsg([head.encode(), body])
        if sent < len(head) + len(body):
            self.socket.sendall((head.encode() + body)[sent:])

    def answered(self):
        """Read what has come, and say whether that completes the answer. Anything but a 200 is an error."""
        chunk = self.socket.recv(65536)
        assert chunk, "The server closed the connection."
        self._received += chunk
        head = _LENGTH.search(self._received)
        if not head or len(self._received) < head.end() + int(head[1]):
            return False
        answer, self._received = self._received, b""
        assert answer.startswith(b"HTTP/1.1 200"), answer
        return True

    def timed(self, *request):
        """The seconds that one request takes."""
        start = time.perf_counter()
        self.send(*request)
        while not self.answered():
            pass
        return time.perf_counter() - start


def post_all(port, path, bodies, media_type, *, clients, seconds=3600, requests=None, keys=False):
    """Each client posts its next body when its last is answered, until the time or the count is reached."""
    supply = itertools.islice(itertools.cycle(bodies), requests)
    run, numbers = uuid.uuid4().hex, itertools.count()
    start, cpu, done = time.perf_counter(), time.process_time(), 0

    def post(connection):
        body = next(supply, None)
        if body is None or time.perf_counter() > start + seconds:
            selector.unregister(connection.socket)
            connection.socket.close()
        else:
            key = f"Idempotency-Key: {run}-{next(numbers)}\r\n" if keys else ""
            connection.send("POST", path, body, f"Content-Type: {media_type}\r\n{key}")

    with selectors.DefaultSelector() as selector:
        for connection in [Connection(port) for _ in range(clients)]:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
            post(connection)
        while selector.get_map():
            ready = selector.select(120)
            assert ready, "The server stopped answering."
            for event, _ in ready:
                if event.data.answered():
                    done += 1
                    post(event.data)
    elapsed = time.perf_counter() - start
    return Load(done, elapsed, (time.process_time() - cpu) / elapsed)
