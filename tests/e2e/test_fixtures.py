"""Today's Whet against the files in tests/fixtures, which earlier versions wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.cli import peer_session, relative_error, run_peer, whet
from tests.fixtures import RELEASES, TUNED, choices, keys, model
from tests.records import dump, select, serving

LATEST = RELEASES[-1]
KEYS = json.loads((LATEST / "keys.json").read_text())

every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.mark.parametrize("name", KEYS)
def test_keys_change_only_with_their_version(name, tmp_path):
    assert keys(name, tmp_path / "none.db") == KEYS[name]


@pytest.mark.parametrize("file", ["records.db", "snapshot.db"])
@pytest.mark.parametrize("name", TUNED)
def test_a_build_chooses_what_it_chose_then(name, file):
    assert choices(name, LATEST / file) == json.loads((LATEST / "plans.json").read_text())[name]
    whet("compile", *model(name), "--db", LATEST / file, "--require-tuned", "-o", "model.so")


def test_a_plan_still_stands():
    assert "whole_model" in whet("lookup", *model("network.onnx"), "--db", LATEST / "snapshot.db")


@every_release
def test_a_database_is_read_whole_and_left_as_it_is(release):
    before = {file: file.read_bytes() for file in release.iterdir()}
    lines = [line.split("\t") for line in (release / "dump.txt").read_text().splitlines()]
    assert dump("--db", release / "records.db") == lines
    assert all(fields in lines for fields in dump("--db", release / "snapshot.db"))
    for file in ("records.db", "snapshot.db"):
        assert whet("db", "check", "--db", release / file)["ok"]
    tally = whet("db", "import", release / "records.db", "--db", "new.db")
    assert tally["added"] + tally["skipped"] == sum(fields[0] == "record" for fields in lines)
    assert {file: file.read_bytes() for file in release.iterdir()} == before


@every_release
def test_a_daemon_takes_over_a_database_with_its_trials_and_jobs(release, tmp_path):
    shutil.copyfile(release / "records.db", "records.db")
    with serving(tmp_path / "records.db") as daemon:
        server = ("--server", daemon["address"])
        jobs = whet("status", *server)["jobs"]
        assert dump(*server) == dump("--db", release / "records.db")
        assert whet("db", "check", *server)["ok"]
    assert [job["state"] for job in jobs[:-1]] == ["done"] * len(TUNED)
    # A job names its key version, and cannot go on under another.
    assert jobs[-1]["state"] == "queued" or release != LATEST
    trials = "SELECT schedule FROM trials ORDER BY id"
    assert select("records.db", trials) == select(release / "records.db", trials)


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="the CPU lacks AVX2")
def test_packed_weights_suit_a_library_built_from_the_same_snapshot():
    network = model("network.onnx")
    whet("compile", *network, "--db", LATEST / "snapshot.db", "--weights", "runtime", "-o", "m.so")
    peer = peer_session(network[0])
    x = np.random.default_rng(0).standard_normal(peer.get_inputs()[0].shape, dtype=np.float32)
    np.save("x.npy", x)
    flags = ("--packed", LATEST / "network.pack", "--input", "x=x.npy", "--output-dir", ".")
    whet("run", "m.so", *flags)
    assert relative_error({"y": np.load("y.npy")}, run_peer(peer, {"x": x})) < 1e-4
