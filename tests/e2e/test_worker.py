"""What only real processes show of `whet worker`. tests/measure has the rest."""

import os
import signal
from pathlib import Path

import pytest

from tests.cli import attempt, background, reserved_address, wait_until, whet

CORES = sorted(os.sched_getaffinity(0))
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")


@pytest.fixture
def server(private_environment):
    with reserved_address() as address:
        pass
    with background(Path("serve.log"), "serve", "--db", "daemon.db", "--listen", address):
        wait_until(lambda: attempt("status", "--server", address).returncode == 0, "the daemon")
        yield ("--server", address)


def a_worker(server, *flags, log="worker.log"):
    return background(Path(log), "worker", *server, *flags)


def workers(server):
    return whet("status", *server)["workers"]


def has_ended(pid):
    try:
        return "(zombie)" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


@needs_two_cores
def test_workers_that_share_the_host_take_turns_at_a_job_for_all_of_it(layer, server):
    with a_worker(server), a_worker(server, log="second.log"):
        wait_until(lambda: len(workers(server)) == 2, "both workers")
        job = whet("tune", layer, *server, "--trials", 12, "--threads", min(len(CORES), 4))
    assert (job["trials"], job["failed_trials"]) == (12, 0)


def test_a_local_tune_runs_while_a_stopped_worker_owns_every_core(layer, server):
    whet("tune", layer, *server, "--time", "1h", "--detach")
    with a_worker(server, "--cores", ",".join(map(str, CORES))) as owner:
        wait_until(lambda: any("job" in worker for worker in workers(server)), "a lease")
        owner.send_signal(signal.SIGSTOP)
        try:
            assert whet("tune", layer, "--db", "local.db", "--trials", 4)["trials"] == 4
        finally:
            owner.send_signal(signal.SIGCONT)


def test_the_child_and_the_claims_die_with_a_killed_worker(server):
    with a_worker(server, "--cores", CORES[0]) as worker:
        wait_until(lambda: workers(server), "the worker")
        (child,) = Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text().split()
        os.kill(int(child), signal.SIGSTOP)
        worker.kill()
        wait_until(lambda: has_ended(child), "the child's end")
    with a_worker(server, "--cores", CORES[0]) as heir:
        name = f":{heir.pid}/"
        wait_until(lambda: any(name in w["name"] for w in workers(server)), "the next one")


def test_a_worker_does_without_a_missing_library_and_leaves_on_sigterm(layer, server, monkeypatch):
    monkeypatch.setenv("WHET_DNNL_LIBRARY", "missing.so")
    with a_worker(server) as worker:
        assert whet("tune", layer, *server, "--trials", 4)["trials"] == 4
        assert "dnnl" not in workers(server)[0]["libraries"]
    assert worker.returncode == 0
    assert "libdnnl" in Path("worker.log").read_text()
    wait_until(lambda: not workers(server), "its goodbye")
