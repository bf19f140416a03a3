"""Tunes over TLS with the daemon, each worker and the clients on hosts of their own, through
partitions. The hosts are network namespaces, joined by a bridge in one more and to nothing else.

Needs root, iproute2 and openssl.
"""

import argparse
import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tests.cli import command
from tests.faults.audit import finish_and_audit
from tests.faults.fleet import Fleet
from tests.faults.jobs import Jobs
from tests.faults.scratch import scratch_folder

HOSTS = {"daemon": "10.0.0.1", "worker0": "10.0.0.2", "worker1": "10.0.0.3", "clients": "10.0.0.4"}
SERVER = f"{HOSTS['daemon']}:7461"
# Longer than keepalive takes to give a connection up.
LONG_PARTITION_SECONDS = 45


def _run(*words: object) -> str:
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    assert done.returncode == 0, f"{' '.join(done.args)}: {done.stderr}"
    return done.stdout


def _namespace(host: str) -> str:
    return f"whet-{os.getpid()}-{host}"


def _ip(host: str, words: str) -> None:
    _run("ip", "-netns", _namespace(host), *words.split())


class Hosts(contextlib.ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def connect(self) -> None:
        for host in ("switch", *HOSTS):
            _run("ip", "netns", "add", _namespace(host))
            self.callback(_run, "ip", "netns", "delete", _namespace(host))
        _ip("switch", "link add bridge0 up type bridge")
        for host, address in HOSTS.items():
            _ip("switch", f"link add {host} type veth peer name eth0 netns {_namespace(host)}")
            _ip("switch", f"link set {host} master bridge0 up")
            _ip(host, f"address add {address}/24 dev eth0")
            _ip(host, "link set eth0 up")
            _ip(host, "link set lo up")

    def make_credentials(self) -> None:
        folder = self._folder
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
        names = ("-subj", "/CN=whet", "-addext", f"subjectAltName=IP:{HOSTS['daemon']}")
        _run(*request.split(), *names, "-keyout", folder / "key.pem", "-out", folder / "cert.pem")
        for role in ("worker", "submit"):
            add = command("token", "add", role, "--role", role, "--tokens", folder / "tokens")
            (folder / f"{role}.token").write_text(_run(*add))

    def serve(self, *flags: object) -> list[str]:
        folder = self._folder
        tls = ("--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem")
        guards = (*tls, "--tokens", folder / "tokens")
        return self._on("daemon", "serve", "--listen", SERVER, *guards, *flags)

    def call(self, host: str, *arguments: object) -> list[str]:
        token = self._folder / ("worker.token" if host.startswith("worker") else "submit.token")
        credentials = ("--ca", self._folder / "cert.pem", "--token-file", token)
        return self._on(host, *arguments, "--server", SERVER, *credentials)

    def daemon_is_at(self, address: str | None) -> None:
        assert address in (SERVER, None)

    @contextlib.contextmanager
    def without(self, host: str) -> Iterator[None]:
        """The switch drops what the host sends or is sent. Its link stays up, so nobody is told."""
        _ip("switch", f"link set {host} nomaster")
        yield
        _ip("switch", f"link set {host} master bridge0")

    def _on(self, host: str, *arguments: object) -> list[str]:
        return ["ip", "netns", "exec", _namespace(host), *command(*arguments)]


def partition(fleet: Fleet, hosts: Hosts, jobs: Jobs) -> None:
    first, second = fleet.workers.values()
    jobs.top_up()
    fleet.await_work_of(first, second)

    print("Cutting one worker off until its lease has expired.", flush=True)
    with hosts.without("worker0"):
        fleet.wait_for(lambda: not fleet.status_of(first), "the lease to expire")
        fleet.await_work_of(second)
    fleet.await_work_of(first)

    jobs.top_up()
    print(f"Cutting the daemon off for {LONG_PARTITION_SECONDS} s.", flush=True)
    with hosts.without("daemon"):
        time.sleep(LONG_PARTITION_SECONDS)
        assert not fleet.ask("status")["workers"]
    fleet.await_work_of(first, second)

    jobs.top_up()
    print("Killing the daemon while it is cut off, so that no connection is closed.", flush=True)
    with hosts.without("daemon"):
        fleet.kill(fleet.daemon)
        fleet.start_daemon()
    fleet.await_work_of(first, second)


def main() -> None:
    argparse.ArgumentParser("python -m tests.faults.partition", description=__doc__).parse_args()
    with scratch_folder() as folder, Hosts(folder) as hosts, Fleet(folder, hosts) as fleet:
        hosts.connect()
        hosts.make_credentials()
        fleet.start()
        jobs = Jobs(fleet)
        partition(fleet, hosts, jobs)
        print(finish_and_audit(fleet, jobs))


if __name__ == "__main__":
    main()
