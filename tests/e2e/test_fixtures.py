"""Today's Whet against the files in tests/fixtures, which earlier releases wrote."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from tests.cli import attempt, background, peer_session, relative_error, run_peer, wait_until, whet
from tests.fixtures import (
    FOLDER,
    OPERATORS,
    RELEASES,
    TARGET,
    TUNED,
    choices,
    keys,
    model,
    operators_snapshot,
)
from tests.records import dump, select, serving

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
needs_avx2 = pytest.mark.skipif(
    "avx2" not in Path("/proc/cpuinfo").read_text(), reason="the CPU lacks AVX2"
)
NETWORK = model("network.onnx")


@pytest.fixture(autouse=True)
def files_stay_as_they_are():
    def contents():
        return {file: file.read_bytes() for file in FOLDER.glob("[0-9o]*/*")}

    before = contents()
    yield
    assert contents() == before


def without_keys(workloads):
    return [{field: value for field, value in w.items() if field != "key"} for w in workloads]


def expect_choices_of(release, *store):
    then = json.loads((release / "plans.json").read_text())
    for name in TUNED:
        assert without_keys(choices(name, *store)) == without_keys(then[name])
    assert "whole_model" in whet("lookup", *NETWORK, *store)


def test_keys_change_only_with_their_version(release, tmp_path):
    Path("copy.whet").write_text("input X: f32[8]  output Y[i]: f32[8] = X[i] * 2")
    whet("tune", "copy.whet", "--trials", 1, "--db", "today.db")
    version = "SELECT max(key_version) FROM workloads"
    same_version = select("today.db", version) == select(release / "records.db", version)
    for name, then in json.loads((release / "keys.json").read_text()).items():
        now = keys(name, tmp_path / "none.db")
        if same_version:
            assert now == then
        # Each workload is still there, with as many stages, so that its schedules suit it.
        for target, workloads in then.items():
            assert stage_counts(now[target]) == stage_counts(workloads), name


def stage_counts(workloads):
    return sorted(sum(line.startswith(("let", "output")) for line in key) for key in workloads)


@pytest.mark.parametrize("file", ["records.db", "snapshot.db"])
def test_a_build_chooses_what_it_chose_then(release, file):
    expect_choices_of(release, "--db", release / file)
    for name in TUNED:
        whet("compile", *model(name), "--db", release / file, "--require-tuned", "-o", "model.so")


@pytest.mark.parametrize("path", OPERATORS, ids=lambda path: path.stem)
def test_records_of_every_kind_of_layer_are_exact_and_their_plans_stand(release, path):
    flags = ("--target", TARGET, "--db", operators_snapshot(release))
    plan = whet("lookup", path, *flags, "--require-tuned")
    assert {workload["match"] for workload in plan["workloads"]} == {"exact"}
    assert "whole_model" in plan or sum(w["count"] for w in plan["workloads"]) == 1


def test_a_file_in_the_old_spelling_keeps_its_records_and_another_layer_gets_none(release):
    pooled = json.loads((release / "plans.json").read_text())["network.onnx"][1]
    flags = ("--target", TARGET, "--db", release / "snapshot.db")
    Path("same.whet").write_text(pooled["key"])
    assert [w["match"] for w in whet("lookup", "same.whet", *flags)["workloads"]] == ["exact"]
    Path("other.whet").write_text(pooled["key"].replace(", 0)\noutput", ", 1)\noutput"))
    assert [w["match"] for w in whet("lookup", "other.whet", *flags)["workloads"]] == ["near"]


def test_a_database_is_read_whole(release):
    lines = [line.split("\t") for line in (release / "dump.txt").read_text().splitlines()]
    assert dump("--db", release / "records.db") == lines
    assert all(fields in lines for fields in dump("--db", release / "snapshot.db"))
    for file in (release / "records.db", release / "snapshot.db", operators_snapshot(release)):
        assert whet("db", "check", "--db", file)["ok"]


def test_an_import_and_a_cut_keep_every_record_and_plan(release):
    tally = whet("db", "import", release / "records.db", "--db", "new.db")
    assert tally["skipped"] == 0
    assert dump("--db", "new.db") == dump("--db", release / "records.db")
    expect_choices_of(release, "--db", "new.db")

    done = attempt("db", "export", "cut.db", "--db", "new.db", "--model", NETWORK[0])
    assert (done.returncode, done.stderr) == (0, "")
    assert choices("network.onnx", "--db", "cut.db") == choices("network.onnx", "--db", "new.db")
    assert "whole_model" in whet("lookup", *NETWORK, "--db", "cut.db")


def test_a_daemon_takes_over_a_database_with_its_trials_plans_and_jobs(release, tmp_path):
    shutil.copyfile(release / "records.db", "records.db")
    with serving(tmp_path / "records.db") as daemon:
        server = ("--server", daemon["address"])
        jobs = whet("status", *server)["jobs"]
        assert dump(*server) == dump("--db", release / "records.db")
        assert whet("db", "check", *server)["ok"]
        expect_choices_of(release, *server)
    assert [job["state"] for job in jobs] == ["done"] * len(TUNED) + ["queued"]
    trials = "SELECT schedule FROM trials ORDER BY id"
    assert select("records.db", trials) == select(release / "records.db", trials)


@needs_avx2
def test_a_job_that_was_queued_then_tunes_its_model_now(release, tmp_path):
    shutil.copyfile(release / "records.db", "records.db")
    retarget(tmp_path / "records.db")
    with serving(tmp_path / "records.db") as daemon:
        server = ("--server", daemon["address"])

        def state():
            return whet("status", *server)["jobs"][-1]["state"]

        with background(tmp_path / "worker.log", "worker", *server):
            wait_until(lambda: state() not in ("queued", "running"), "the job")
        assert state() == "done"
        whet("lookup", *model("softmax.whet"), *server, "--require-tuned")


def retarget(database):
    """The queued job is for aarch64. In a message, a later field replaces an earlier one."""
    target = select(database, "SELECT target FROM points LIMIT 1")[0].encode()
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        ((job, spec, summary),) = connection.execute(
            "SELECT job, spec, summary FROM job_specs JOIN jobs ON id = job"
        )
        text = bytes([len(target)]) + target
        connection.execute("UPDATE job_specs SET spec = ?", [spec + b"\x22" + text])
        connection.execute(
            "UPDATE jobs SET summary = ? WHERE id = ?", [summary + b"\x1a" + text, job]
        )


@needs_avx2
def test_tuning_goes_on_from_the_old_records(release):
    shutil.copyfile(release / "records.db", "records.db")
    whet("tune", *NETWORK, "--trials", 1, "--db", "records.db")
    assert whet("db", "check", "--db", "records.db")["ok"]
    pooled = choices("network.onnx", "--db", "records.db")[1]
    measured = (
        "SELECT schedule FROM confirmed JOIN points ON points.id = point "
        "JOIN workloads ON workloads.id = workload WHERE key = ?"
    )
    then = json.loads((release / "plans.json").read_text())["network.onnx"][1]
    today = choices("network.onnx", "--db", release / "records.db")[1]["key"]
    assert pooled["match"] == "exact"
    assert then["schedule"] in select("records.db", measured, today)


@needs_avx2
def test_packed_weights_are_right_for_a_rebuilt_library_or_refused(release):
    """A pack belongs to its library. A later one may lay its weights out otherwise."""
    whet("compile", *NETWORK, "--db", release / "snapshot.db", "--weights", "runtime", "-o", "m.so")
    whet("pack", "m.so", NETWORK[0], "-o", "m.pack")
    old, new = (release / "network.pack").read_bytes(), Path("m.pack").read_bytes()
    graph, layout = slice(24, 56), slice(56, 88)
    # By this hash `whet pack` knows the release's own library for one of this model.
    assert old[graph] == new[graph]

    peer = peer_session(NETWORK[0])
    x = np.random.default_rng(0).standard_normal(peer.get_inputs()[0].shape, dtype=np.float32)
    np.save("x.npy", x)
    flags = ("--packed", release / "network.pack", "--input", "x=x.npy", "--output-dir", ".")
    done = attempt("run", "m.so", *flags)
    if old[layout] == new[layout]:
        assert relative_error({"y": np.load("y.npy")}, run_peer(peer, {"x": x})) < 1e-4
    else:
        assert done.returncode != 0
        assert "whet pack" in done.stderr
