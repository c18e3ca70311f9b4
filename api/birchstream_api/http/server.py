"""Running the service: the socket, the start-up, and an orderly stop."""

import gc
import logging
import os
import signal
import socket
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import FrameType

import uvicorn

from birchstream.batch import validate
from birchstream.errors import InputError
from birchstream.live.options import Limits
from birchstream.methods import warmup as method_warmup
from birchstream.tables import warmup as table_warmup
from birchstream_api.http.app import create_app
from birchstream_api.http.guards import Guard, is_loopback
from birchstream_api.http.options import TOKEN_VARIABLE, ServerSettings
from birchstream_api.http.protocol import Protocol
from birchstream_api.http.service import Service, open_service
from birchstream_api.web.demo import feed_demo

_DRAIN_SECONDS = 20
_log = logging.getLogger("birchstream")


class _Server(uvicorn.Server):
    def __init__(self, service: Service, settings: ServerSettings) -> None:
        config = uvicorn.Config(
            create_app(service),
            # WEB_CONCURRENCY must not split the streams between processes.
            workers=1,
            lifespan="off",
            ws="none",
            http=Protocol,
            log_config=None,
            access_log=settings.access_log,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own raises the signal again when it ends, which would cut the checkpoints short."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
        self._service.stopping.set()


def serve(settings: ServerSettings, limits: Limits, token: str | None) -> None:
    """Run until SIGTERM or Ctrl-C."""
    family, address = _resolve(settings)
    public = not is_loopback(address)
    if public and not token:
        raise InputError(
            f"Other machines can reach {settings.host}, so set {TOKEN_VARIABLE} to listen there."
        )
    guard = Guard(token, settings.allowed_hosts, public=public)
    with (
        open_service(settings, limits, guard) as service,
        _listen(family, address, settings.port) as listener,
    ):
        server = _Server(service, settings)
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        host = f"[{address}]" if family == socket.AF_INET6 else address
        _warm_up()
        _log.info("Data is kept in %s.", Path(settings.data_dir).absolute())
        _log.info("Listening on http://%s:%d with the dashboard at /", host, listener.getsockname()[1])
        with ThreadPoolExecutor(1, "birchstream-demo") as demo:
            if settings.demo:
                demo.submit(feed_demo, service.catalogue, service.stopping).add_done_callback(Future.result)
            try:
                server.run([listener])
            finally:
                service.stopping.set()
        _log.info("Stopping: writing checkpoints.")
    _log.info("Stopped.")


def _warm_up() -> None:
    """Small posts are validated on the event loop, which must not wait for the compiler. The rest can."""
    validate([[float("nan")]])
    for module in (table_warmup, method_warmup):
        threading.Thread(target=module.compile_kernels, name="birchstream-warm-up", daemon=True).start()
    # A full collection would otherwise walk every imported module, with all requests waiting.
    gc.freeze()


def _resolve(settings: ServerSettings) -> tuple[socket.AddressFamily, str]:
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot find the address {settings.host!r:.80}: {error}") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, str(address[0])


def _listen(family: socket.AddressFamily, address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port} of {address}: {os.strerror(error.errno or 0)}."
        ) from None
