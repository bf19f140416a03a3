"""How the processes of a run reach the daemon."""

import contextlib
import selectors
import socket
import threading
from collections.abc import Iterator
from typing import Protocol

from tests.cli import command


class Network(Protocol):
    def serve(self, *flags: object) -> list[str]:
        """The command that starts the daemon."""

    def call(self, host: str, *arguments: object) -> list[str]:
        """A command that dials the daemon from `host`: daemon, clients, worker0 or worker1."""

    def daemon_is_at(self, address: str | None) -> None:
        """Told when the daemon has started to listen, and with None when it is about to end."""


class Proxy:
    """A loopback port that passes connections on to the daemon, and can cut them."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._daemon_port: int | None = None
        self._losing_answers = False
        # Each socket is registered with its peer, and with whether it leads to the daemon.
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._lock = threading.Lock()
        threading.Thread(target=self._relay, daemon=True).start()

    def serve(self, *flags: object) -> list[str]:
        return command("serve", "--listen", "127.0.0.1:0", *flags)

    def call(self, host: str, *arguments: object) -> list[str]:
        return command(*arguments, "--server", self._address)

    def daemon_is_at(self, address: str | None) -> None:
        with self._lock:
            self._daemon_port = int(address.rpartition(":")[2]) if address else None

    @contextlib.contextmanager
    def failing(self) -> Iterator[None]:
        """Delivers requests but no answers while the block lasts, and then cuts all connections."""
        self._losing_answers = True
        yield
        with self._lock:
            for key in list(self._selector.get_map().values()):
                if key.data:
                    with contextlib.suppress(OSError):  # Its other end has gone already.
                        key.data[0].shutdown(socket.SHUT_RDWR)
            self._losing_answers = False

    def _relay(self) -> None:
        while True:
            for key, _ in self._selector.select():
                with self._lock:
                    if key.fileobj is self._listener:
                        self._connect(self._listener.accept()[0])
                    elif isinstance(key.fileobj, socket.socket) and key.fileobj.fileno() >= 0:
                        self._pass_on(key.fileobj, *key.data)

    def _connect(self, caller: socket.socket) -> None:
        daemon = socket.socket()
        if not self._daemon_port or daemon.connect_ex(("127.0.0.1", self._daemon_port)) != 0:
            caller.close()
            daemon.close()
            return
        for end, peer in ((caller, daemon), (daemon, caller)):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._selector.register(end, selectors.EVENT_READ, (peer, end is daemon))

    def _pass_on(self, source: socket.socket, peer: socket.socket, is_answer: bool) -> None:
        with contextlib.suppress(OSError):
            if data := source.recv(1 << 16):
                if not (is_answer and self._losing_answers):
                    peer.sendall(data)
                return
        for end in (source, peer):
            self._selector.unregister(end)
            end.close()
