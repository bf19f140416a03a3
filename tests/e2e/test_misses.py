"""What a build does about the records that it cannot get."""

import json
from pathlib import Path

from tests.cli import attempt, fleet, reserved_address, whet


def test_tune_misses_makes_the_next_build_a_tuned_one(layer, tmp_path):
    with fleet(tmp_path / "records.db") as address:
        flags = (layer, "--server", address, "--tune-misses", "-o", "model.so")
        today = whet("compile", *flags)
        assert [workload["match"] for workload in today["workloads"]] == ["default"]
        assert whet("job", "watch", today["job"], "--server", address)["state"] == "done"
        assert "job" not in whet("compile", *flags, "--require-tuned")


def test_builds_that_miss_the_same_records_queue_one_job(layer, tmp_path):
    with fleet(tmp_path / "records.db") as address:
        # No worker has this many cores, so the job stays queued.
        flags = (layer, "--server", address, "--threads", 7, "--tune-misses")
        assert whet("lookup", *flags)["job"] == whet("lookup", *flags)["job"]
        assert attempt("lookup", *flags, "--require-tuned").returncode == 3
        assert [job["state"] for job in whet("status", "--server", address)["jobs"]] == ["queued"]


def test_tune_misses_needs_a_daemon(layer):
    done = attempt("lookup", layer, "--db", "records.db", "--tune-misses")
    assert done.returncode == 2
    assert "--server" in done.stderr
    assert not Path("records.db").exists()


def test_a_build_without_its_daemon_says_what_it_fell_back_on(layer):
    with reserved_address() as address:
        flags = (layer, "--server", address, "-o", "model.so")
        assert attempt("compile", *flags, "--require-tuned").returncode == 3
        assert not Path("model.so").exists()
        done = attempt("compile", *flags, "--json")
    assert done.returncode == 0
    assert address in done.stderr
    assert "default schedules" in done.stderr
    assert address in json.loads(done.stdout)["workloads"][0]["difference"]
    assert Path("model.so").exists()


def test_a_build_that_requires_records_lists_its_misses_as_json(layer):
    done = attempt("compile", layer, "--require-tuned", "--json", "-o", "model.so")
    assert done.returncode == 3
    assert [workload["match"] for workload in json.loads(done.stdout)["workloads"]] == ["default"]
    assert not Path("model.so").exists()


def test_a_depfile_names_the_model_and_the_records(layer, tmp_path):
    whet("tune", layer, "--db", "my records.db", "--trials", 1)
    whet("compile", layer, "--db", "my records.db", "--depfile", "model.d", "-o", "model.so")
    assert Path("model.d").read_text() == f"model.so: {layer} {tmp_path}/my\\ records.db\n"
