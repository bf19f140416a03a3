"""Jobs, daemons and workers as processes. tests/faults shows what they survive."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cli import attempt, background, wait_until, whet

DB = ("--db", "records.db")


def logged(log, message):
    lines = [json.loads(line) for line in Path(log).read_text().split("\n")[:-1]]
    return [line for line in lines if line["message"] == message]


@contextlib.contextmanager
def daemon(*flags):
    """Gives the process, and the flags that reach it."""
    with background(Path("serve.log"), "serve", *DB, "--listen", "127.0.0.1:0", *flags) as process:
        wait_until(lambda: logged("serve.log", "serving"), "the daemon")
        yield process, ("--server", logged("serve.log", "serving")[0]["address"])


@pytest.fixture
def server(private_environment):
    with daemon() as (_, flags):
        yield flags


def a_worker(server, *flags, log="worker.log"):
    return background(Path(log), "worker", *server, *flags)


def submit(*arguments):
    return whet("tune", *arguments, "--detach")["job"]


def job_in(status, number):
    return next(job for job in status["jobs"] if job["job"] == number)


def test_a_detached_job_waits_for_a_worker_and_is_watched_to_its_end(layer, server):
    job = int(attempt("tune", layer, *server, "--trials", 4, "--detach").stdout)
    waiting = job_in(whet("status", *server), job)
    assert (waiting["state"], waiting["trials"]) == ("queued", 0)
    assert "waiting for a worker" in waiting["message"]
    with a_worker(server):
        ended = whet("job", "watch", job, *server)
    assert (ended["state"], ended["trials"]) == ("done", 4)
    assert whet("job", "cancel", job, *server) == ended
    whet("lookup", layer, *server, "--require-tuned")


def test_a_job_that_no_worker_suits_holds_up_no_other(layer, server):
    threads = len(os.sched_getaffinity(0)) + 1
    stuck = submit(layer, *server, "--trials", 4, "--threads", threads, "--priority", 9)
    with a_worker(server):
        assert whet("tune", layer, *server, "--trials", 4)["trials"] == 4
        assert f"waiting for a worker with {threads} cores" in attempt("status", *server).stdout
        assert job_in(whet("status", *server), stuck)["state"] == "queued"


def test_a_cancelled_job_fails_its_watcher_and_keeps_its_records(layer, server):
    job = submit(layer, *server, "--time", "1h")
    with a_worker(server), background(Path("watch.log"), "job", "watch", job, *server) as watcher:
        wait_until(lambda: "best_us" in job_in(whet("status", *server), job), "a record")
        assert whet("job", "cancel", job, *server)["state"] == "cancelled"
        assert watcher.wait(60) == 1
    assert f"job {job} cancelled" in Path("watch.log").read_text()
    whet("lookup", layer, *server, "--require-tuned")


def test_equal_submissions_are_one_job_which_outlasts_the_interrupt_of_one(layer, server):
    flags = (layer, *server, "--time", "1h")
    job = submit(*flags)
    assert submit(*flags, "--seed", 1) != job
    with background(Path("tune.log"), "tune", *flags) as process:
        wait_until(lambda: "waiting for a worker" in Path("tune.log").read_text(), "the watch")
        assert job_in(whet("status", *server), job)["submissions"] == 2
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert [job["state"] for job in whet("status", *server)["jobs"]] == ["queued", "queued"]


def test_jobs_are_cancelled_in_bulk(layer, server):
    def cancelled(*flags):
        return [job["job"] for job in whet("job", "cancel", *flags, *server)["jobs"]]

    targets = [("host",)] * 3 + [("aarch64", "--threads", threads) for threads in (1, 2, 4)]
    jobs = [
        submit(layer, *server, "--trials", 4, "--seed", seed, "--target", *target)
        for seed, target in enumerate(targets)
    ]
    for unclear in ((), (jobs[0], "--all"), ("--stranded", "--threads", 2)):
        assert attempt("job", "cancel", *unclear, *server).returncode == 2
    assert cancelled(*jobs[:2]) == jobs[:2]
    assert cancelled("--target", "aarch64", "--threads", 4) == jobs[5:]
    assert cancelled("--target", "aarch64", "--name", layer.name) == jobs[3:5]
    assert cancelled("--stranded") == [jobs[2]]
    assert cancelled("--all") == []


def test_a_stranded_job_expires_and_fails_its_watcher(layer):
    with daemon("--expire-after", "50ms") as (_, server):
        done = attempt("job", "watch", submit(layer, *server, "--trials", 4), *server)
    assert done.returncode == 1
    assert "expired" in done.stderr


def test_a_restart_loads_no_job_until_a_worker_comes(layer):
    with daemon() as (_, server):
        job = submit(layer, *server, "--trials", 4)
    with daemon() as (_, server):
        whet("lookup", layer, *server)
        assert job_in(whet("status", *server), job)["phase"] == "stored"
        with a_worker(server):
            assert whet("job", "watch", job, *server)["trials"] == 4


@pytest.mark.parametrize(("days", "warnings"), [(7, 1), (90, 0)])
def test_a_certificate_that_expires_soon_is_logged(days, warnings):
    request = "openssl req -x509 -newkey ed25519 -noenc -subj /CN=whet -keyout key -out cert"
    subprocess.run([*request.split(), "-days", str(days)], capture_output=True, check=True)
    with daemon("--tls-cert", "cert", "--tls-key", "key"):
        assert len(logged("serve.log", "the certificate expires soon")) == warnings


@pytest.mark.parametrize("action", ["watch", "cancel"])
def test_a_job_that_does_not_exist_is_named(action, server):
    for job in ("77", "latest"):
        done = attempt("job", action, job, *server)
        assert done.returncode == 2
        assert job in done.stderr


def test_a_second_daemon_on_the_file_or_the_port_is_refused(server):
    same_file = attempt("serve", *DB, "--listen", "127.0.0.1:0")
    assert same_file.returncode == 1
    assert f"already served, at {server[1]}" in same_file.stderr
    same_port = attempt("serve", "--db", "other.db", "--listen", server[1])
    assert same_port.returncode == 1
    assert f"cannot listen on {server[1]}" in same_port.stderr
    assert not list(Path().glob("other.db*"))
    assert whet("status", *server)["jobs"] == []


def test_sigterm_waits_for_the_batch_in_hand_and_the_next_daemon_goes_on(layer):
    with daemon() as (process, server), a_worker(server) as worker:
        job = submit(layer, *server, "--time", "1h")

        def stopped_with_a_batch():
            worker.send_signal(signal.SIGCONT)
            wait_until(lambda: logged("worker.log", "reported"), "a first batch")
            worker.send_signal(signal.SIGSTOP)
            return any("job" in entry for entry in whet("status", *server)["workers"])

        wait_until(stopped_with_a_batch, "a lease")
        before = len(logged("worker.log", "reported"))
        process.terminate()
        wait_until(lambda: logged("serve.log", "draining"), "the daemon to drain")
        worker.send_signal(signal.SIGCONT)
        assert process.wait(60) == 0
        wait_until(lambda: logged("worker.log", "reported")[before:], "the last batch")
        assert all(report["accepted"] for report in logged("worker.log", "reported"))
    assert [file.name for file in Path().glob("records.db*")] == ["records.db"]
    trials = job_in(whet("status", *DB), job)["trials"]
    with daemon() as (_, server), a_worker(server):
        wait_until(lambda: job_in(whet("status", *server), job)["trials"] > trials, "more trials")


def test_workers_on_one_host_divide_its_cores_and_one_that_stays_gets_all(server):
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        pytest.skip("needs two cores")
    with a_worker(server) as first:
        with a_worker(server, log="second.log") as second:

            def divided():
                mine, theirs = (os.sched_getaffinity(worker.pid) for worker in (first, second))
                return mine == cores - theirs

            wait_until(divided, "a share for each")
        wait_until(lambda: os.sched_getaffinity(first.pid) == cores, "the whole host")
        assert len(whet("status", *server)["workers"]) == 1


def test_a_core_that_a_worker_was_given_is_refused_to_another(server):
    core = ("--cores", max(os.sched_getaffinity(0)))
    with a_worker(server, *core) as owner:
        wait_until(lambda: whet("status", *server)["workers"], "the first worker")
        refused = attempt("worker", *server, *core)
    assert refused.returncode == 1
    assert f"core {core[1]} is taken" in refused.stderr
    assert f":{owner.pid}" in refused.stderr
