"""Hosts that are unlike a developer's: old, in a container, on a cluster, or with uneven cores."""

import contextlib
import os
import platform
import re
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from tests.cli import ROOT, attempt, background, command, reserved_address, wait_until, whet

CPUS = sorted(os.sched_getaffinity(0))
NEW_NAMESPACE = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]


def printed(*line):
    return subprocess.check_output(line, text=True)


def oldest_versions(folder):
    """The release of glibc in which each of its symbols first appeared."""
    versions = {}
    listing = printed("readelf", "--dyn-syms", "--wide", folder / "libc.so.6", folder / "libm.so.6")
    for name, minor in re.findall(r"\d (\w+)@@?GLIBC_2\.(\d+)", listing):
        versions[name] = min(int(minor), versions.get(name, 99))
    return versions


@pytest.mark.parametrize(
    ("target", "glibc"), [("host", "/lib/{}-linux-gnu"), ("aarch64", "/usr/aarch64-linux-gnu/lib")]
)
def test_a_library_needs_nothing_newer_than_glibc_2_28(target, glibc):
    Path("m.whet").write_text(
        "input X: f64[4, 8]\ninput H: f16[4, 8]\nconst W: f32[8, 8]\n"
        "output Y[m, n]: f32[4, 8] = sum(k < 8, f32(H[m, k]) * W[n, k])\n"
        "output Z[m, n]: f64[4, 8] = erf(exp(X[m, n])) + pow(log(X[m, n]), tanh(X[m, n]))\n"
    )
    whet("compile", "m.whet", "--target", target, "-o", "m.so")
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", printed("readelf", "--dynamic", "m.so"))
    assert sorted(needed) == ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0"]

    # The part of the runtime that calls vendor libraries is in only some models.
    architecture = platform.machine() if target == "host" else target
    build = Path(os.environ.get("WHET_BUILD") or ROOT / "build")
    files = ("m.so", build / f"generated/model_libraries_{architecture}.o")
    wanted = set(re.findall(r"UND (\S+)", printed("readelf", "--syms", "--wide", *files)))
    versions = oldest_versions(Path(glibc.format(architecture)))
    assert {"pthread_create", "dlopen"} <= wanted
    ours = re.compile("k?Whet|_GLOBAL_OFFSET_TABLE_")
    assert [name for name in wanted if not ours.match(name) and versions.get(name, 99) > 28] == []


@contextlib.contextmanager
def as_process_one(*arguments):
    """Gives what to wait for, and the id that the program has outside its namespace."""
    if subprocess.run([*NEW_NAMESPACE, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make namespaces")
    with Path("first.log").open("w") as log:
        outer = subprocess.Popen([*NEW_NAMESPACE, *command(*arguments)], stderr=log)
    try:
        children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
        wait_until(children.read_text, "the program")
        yield outer, int(children.read_text())
    finally:
        outer.kill()
        outer.wait()


def test_a_signal_ends_a_command_that_is_process_one():
    pipe = Path("m.whet")
    os.mkfifo(pipe)
    with as_process_one("compile", pipe, "-o", "m.so") as (outer, pid), pipe.open("w"):
        os.kill(pid, signal.SIGTERM)
        assert outer.wait(10) == 128 + signal.SIGTERM


def test_a_second_signal_ends_a_draining_daemon_that_is_process_one(layer):
    with reserved_address() as address:
        server = ("--server", address)
    with as_process_one("serve", "--db", "records.db", "--listen", address) as (outer, pid):
        wait_until(lambda: attempt("status", *server).returncode == 0, "the daemon")
        whet("tune", layer, *server, "--time", "1h", "--detach")
        with background(Path("worker.log"), "worker", *server) as worker:

            def stopped_with_a_batch():
                worker.send_signal(signal.SIGCONT)
                time.sleep(0.1)
                worker.send_signal(signal.SIGSTOP)
                return any("job" in entry for entry in whet("status", *server)["workers"])

            try:
                wait_until(stopped_with_a_batch, "a lease")
                os.kill(pid, signal.SIGTERM)
                wait_until(lambda: "draining" in Path("first.log").read_text(), "the drain")
                time.sleep(0.3)  # A sooner one counts as an echo of the first.
                os.kill(pid, signal.SIGTERM)
                assert outer.wait(60) == 128 + signal.SIGTERM
            finally:
                worker.kill()


@pytest.mark.parametrize(
    ("magic", "mode"),
    [(0xEF53, "wal"), (0x6969, "delete"), (0x0BD00BD0, "delete"), (0x47504653, "delete")],
    ids=["ext4", "NFS", "Lustre", "GPFS"],
)
def test_only_a_local_file_system_gets_a_write_ahead_log(magic, mode, monkeypatch, tmp_path):
    Path("shim.c").write_text(
        "#include <sys/vfs.h>\nint statfs(const char* path, struct statfs* system) {"
        f" *system = (struct statfs){{.f_type = {magic}}}; return 0; }}"
    )
    subprocess.run(["gcc", "-shared", "-fPIC", "shim.c", "-o", "shim.so"], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "shim.so"))
    with background(Path("serve.log"), "serve", "--db", "records.db", "--listen", "127.0.0.1:0"):
        wait_until(lambda: "serving" in Path("serve.log").read_text(), "the daemon")
        with contextlib.closing(sqlite3.connect("records.db")) as database:
            assert database.execute("PRAGMA journal_mode").fetchone() == (mode,)


def test_compose_mounts_the_folder_of_the_tokens_and_not_the_file():
    compose = (ROOT / "deploy/docker/compose.yaml").read_text()
    (tokens,) = re.findall(r"--tokens=(\S+)", compose)
    assert str(Path(tokens).parent) in re.findall(r"target: (\S+)", compose)


# Each makes the first two CPUs worth one core.
UNEVEN = {
    "hardware threads": {
        f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": ",".join(map(str, CPUS[:2]))
        for cpu in CPUS[:2]
    },
    "unequal cores": {"devices/cpu_atom/cpus": str(CPUS[0])},
    "quota": {
        "fs/cgroup/cpu.max": "150000 100000",
        "fs/cgroup/cpu/cpu.cfs_quota_us": "150000",
        "fs/cgroup/cpu/cpu.cfs_period_us": "100000",
    },
}


def pretend(machine):
    if len(CPUS) < 2:
        pytest.skip("needs two CPUs")
    for name, text in UNEVEN[machine].items():
        file = Path(os.environ["WHET_SYSFS"], name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


@pytest.mark.parametrize("machine", UNEVEN)
def test_a_worker_offers_only_whole_equal_cores_within_its_quota(machine):
    pretend(machine)
    with reserved_address() as address:
        server = ("--server", address)
    with background(Path("serve.log"), "serve", "--db", "records.db", "--listen", address):
        wait_until(lambda: attempt("status", *server).returncode == 0, "the daemon")
        cores = ("--cores", f"{CPUS[0]},{CPUS[1]}")
        with background(Path("worker.log"), "worker", *server, *cores) as worker:
            wait_until(lambda: whet("status", *server)["workers"], "the worker")
            assert whet("status", *server)["workers"][0]["target"].endswith("threads=1")
            expected = {"hardware threads": CPUS[:1], "unequal cores": CPUS[1:2], "quota": CPUS[:2]}
            assert sorted(os.sched_getaffinity(worker.pid)) == expected[machine]


def test_a_local_tune_refuses_threads_beyond_the_quota(layer):
    pretend("quota")
    done = attempt("tune", layer, "--threads", 2, "--trials", 1)
    assert done.returncode == 2
    assert "quota" in done.stderr


def test_a_local_tune_shares_cores_only_for_more_threads_than_there_are_cores(layer):
    pretend("hardware threads")
    done = attempt("tune", layer, "--threads", len(CPUS), "--trials", 2)
    assert done.returncode == 0, done.stderr
    assert f"{len(CPUS) - 1} whole core" in done.stderr
