"""`whet db`, and builds from the snapshots that it makes."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.cli import PROGRAM, attempt, background, wait_until, whet
from tests.graphs import Graph, dense_layer
from tests.records import dump, select, serving

LAYER = """
input X: f32[M, 96]
const W: f32[80, 96]
output Y[m, n]: f32[M, 80] = sum(k < 96, X[m, k] * W[n, k])
"""
RANGE = ("--dim", "M=1..40@16")
LIBRARIES = ("--backends", "llvm,dnnl,blas")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A folder with some models, and all.db, in which all but similar.onnx were tuned."""
    folder = tmp_path_factory.mktemp("tuned")
    graph = Graph(1, 16, 12, 12)
    x = graph.node("Relu", graph.conv("x", (16, 32), 3))
    graph.conv(graph.node("Relu", graph.conv(x, (32, 32), 1)), (32, 8), 3)
    graph.save(folder / "network.onnx")
    dense_layer(folder / "stranger.onnx", 23, 131, 77)
    dense_layer(folder / "similar.onnx", 50, 131, 77)
    (folder / "layer.whet").write_text(LAYER)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHET_CORE_CLAIMS", str(folder / "cores"))
        patch.chdir(folder)
        for flags in (
            ("network.onnx", "--trials", 40),
            ("network.onnx", *LIBRARIES, "--trials", 10),
            ("layer.whet", *RANGE, "--trials", 30),
            ("stranger.onnx", "--trials", 30),
        ):
            whet("tune", *flags, "--db", "all.db")
    return folder


@pytest.fixture(autouse=True)
def files(tuned, tmp_path):
    for name in ("all.db", "network.onnx", "stranger.onnx", "similar.onnx", "layer.whet"):
        shutil.copy(tuned / name, tmp_path)


def built(*flags):
    """What `compile` says, and what it writes."""
    return whet("compile", *flags, "-o", "model.so"), Path("model.so").read_bytes()


def lines_of(kind, *flags):
    return [fields for fields in dump(*flags) if fields[0] == kind]


def edit(database, script):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    ("model", "flags", "match", "stands"),
    [
        (("network.onnx",), (), "exact", True),
        (("network.onnx",), LIBRARIES, "exact", True),
        (("network.onnx",), ("--threads", 3), "near", False),
        (("network.onnx",), ("--target", "aarch64"), "near", False),
        (("layer.whet", *RANGE), (), "exact", None),
        (("layer.whet", "--dim", "M=1..300"), (), "near", False),
        (("similar.onnx",), (), "near", False),
    ],
)
def test_a_cut_builds_the_same_bytes_as_its_source(model, flags, match, stands):
    plan, library = built(*model, *flags, "--db", "all.db")
    assert match in {workload["match"] for workload in plan["workloads"]}
    assert stands in (None, "whole_model" in plan)
    for cut_by in {(), flags}:
        whet("db", "export", "cut.db", "--db", "all.db", "--model", *model, *cut_by)
        assert whet("db", "check", "--db", "cut.db")["ok"]
        assert built(*model, *flags, "--db", "cut.db") == (plan, library)


def test_a_cut_holds_only_its_models_and_is_the_same_from_a_daemon(tmp_path):
    models = ("--model", "network.onnx", "--model", "layer.whet", *RANGE, "--shape", "X=Mx96")
    report = whet("db", "export", "cut.db", "--db", "all.db", *models)
    assert report["bytes"] == Path("cut.db").stat().st_size < Path("all.db").stat().st_size
    assert report["plans"] >= 2
    assert not any("131" in fields[2] for fields in lines_of("workload", "--db", "cut.db"))
    assert select("cut.db", "SELECT count(*) FROM jobs") == [0]
    for model in (("network.onnx",), ("layer.whet", *RANGE)):
        assert whet("lookup", *model, "--db", "cut.db") == whet("lookup", *model, "--db", "all.db")

    with serving(tmp_path / "all.db") as daemon:
        whet("db", "export", "served.db", "--server", daemon["address"], *models)
    assert Path("served.db").read_bytes() == Path("cut.db").read_bytes()


def test_export_says_when_a_model_was_not_tuned_that_way():
    flags = ("--db", "all.db", "--model", "network.onnx", "--model", "layer.whet")
    done = attempt("db", "export", "cut.db", *flags, "--dim", "M=7")
    assert done.returncode == 0
    assert "nothing was tuned for layer.whet" in done.stderr
    assert "network.onnx" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("all.db", "--db", "all.db"), "overwrite the database"),
        (("all.db-wal", "--db", "all.db"), "belongs to the database"),
        (("layer.whet", "--db", "all.db", "--model", "layer.whet"), "is not a Whet database"),
        (("network.onnx", "--db", "all.db"), "is not a Whet database"),
        (("old.db", "--db", "all.db", "--model", "layer.whet", "--dim", "Q=1"), "--dim Q"),
        (("old.db", "--db", "all.db", "--threads", 2), "without --model"),
        (("old.db", "--db", "absent.db"), "does not exist"),
        (("old.db", "--db", "layer.whet"), "not a Whet database"),
        (("absent/new.db", "--db", "all.db"), "cannot write"),
    ],
)
def test_an_export_that_is_refused_changes_no_file(arguments, reason):
    shutil.copy("all.db", "old.db")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    done = attempt("db", "export", *arguments)
    assert done.returncode == 2
    assert reason in done.stderr
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.parametrize("cut", [(), ("--model", "network.onnx")])
def test_many_ordinary_users_build_from_a_read_only_folder(cut):
    _, library = built("network.onnx", "--db", "all.db")
    nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        shelf, outputs = folder / "shelf", [folder / f"build{i}" for i in range(8)]
        shelf.mkdir()
        whet("db", "export", shelf / "records.db", "--db", "all.db", *cut)
        for file in (PROGRAM, "network.onnx"):
            shutil.copy(file, shelf)
        for path in (*shelf.iterdir(), shelf):
            path.chmod(0o555)
        folder.chmod(0o755)
        before = sorted(shelf.iterdir())
        builds = []
        for output in outputs:
            output.mkdir()
            output.chmod(0o777)
            line = [shelf / PROGRAM.name, "compile", shelf / "network.onnx", "-o", "model.so"]
            line += ["--db", shelf / "records.db", "--require-tuned"]
            builds.append(subprocess.Popen(line, cwd=output, **nobody))
        assert [build.wait() for build in builds] == [0] * len(outputs)
        assert {(output / "model.so").read_bytes() for output in outputs} == {library}
        assert sorted(shelf.iterdir()) == before


def test_snapshots_of_a_running_job_are_whole(tmp_path):
    def trials(database):
        return select(database, "SELECT count(*) FROM trials")[0]

    with serving(tmp_path / "all.db") as daemon:
        server = ("--server", daemon["address"])
        with background(tmp_path / "worker.log", "worker", *server):
            job = whet("tune", "similar.onnx", *server, "--time", "600s", "--detach")["job"]
            seen = trials("all.db")
            for source in (server, ("--db", "all.db")) * 2:
                wait_until(lambda seen=seen: trials("all.db") > seen, "more trials")
                whet("db", "export", "now.db", *source)
                assert trials("now.db") > seen
                seen = trials("now.db")
                assert whet("db", "check", "--db", "now.db")["ok"]
                assert whet("db", "check", *source)["ok"]
                assert list(Path().glob("now.db*")) == [Path("now.db")]
            assert whet("job", "cancel", job, *server)["state"] == "cancelled"
    whet("lookup", "similar.onnx", "--db", "now.db", "--require-tuned")


def test_a_dump_is_sorted_and_the_same_wherever_it_comes_from(tmp_path):
    text = attempt("db", "dump", "--db", "all.db").stdout
    assert text.splitlines() == sorted(text.splitlines())
    assert {"workload", "record", "plan", "plan-uses"} <= {f[0] for f in dump("--db", "all.db")}
    whet("db", "export", "copy.db", "--db", "all.db")
    assert attempt("db", "dump", "--db", "copy.db").stdout == text
    with serving(tmp_path / "all.db") as daemon:
        assert attempt("db", "dump", "--server", daemon["address"]).stdout == text


def test_an_import_into_nothing_is_complete_and_a_second_changes_nothing():
    first = whet("db", "import", "all.db", "--db", "new.db")
    assert first["added"] == len(lines_of("record", "--db", "all.db"))
    second = whet("db", "import", "all.db", "--db", "new.db")
    assert second == {**first, "added": 0, "plans": 0, "known": first["added"]}
    assert dump("--db", "new.db") == dump("--db", "all.db")
    assert whet("db", "check", "--db", "new.db")["ok"]
    flags = ("network.onnx", *LIBRARIES)
    assert built(*flags, "--db", "new.db") == built(*flags, "--db", "all.db")


@pytest.fixture
def rivalry():
    """ours.db has the default for stranger.onnx, and all.db records that claim to take no time."""
    whet("tune", "stranger.onnx", "--db", "ours.db", "--trials", 1)
    [ours] = lines_of("record", "--db", "ours.db")

    def rivals():
        theirs = lines_of("record", "--db", "all.db")
        return {fields[-1] for fields in theirs if fields[1] == ours[1]} - {ours[-1]}

    def find_some():
        return rivals() or not whet("tune", "stranger.onnx", "--db", "all.db", "--trials", 30)

    wait_until(find_some, "a record other than the default")
    edit("all.db", "UPDATE points SET unit_us = 1e-6")
    return rivals()


def assert_settled(rivals):
    assert not lines_of("rival", "--db", "ours.db")
    beside_ours = "SELECT schedule FROM trials WHERE incumbent_samples_us != '[]' AND round IN "
    beside_ours += "(SELECT id FROM rounds WHERE confirm AND job IS NOT NULL)"
    assert rivals <= set(select("ours.db", beside_ours))
    [workload] = whet("lookup", "stranger.onnx", "--db", "ours.db")["workloads"]
    assert workload["best_us"] > 0.1
    assert whet("db", "import", "all.db", "--db", "ours.db")["rivals"] == 0
    assert whet("db", "check", "--db", "ours.db")["ok"]


@pytest.mark.parametrize("imported", ["by the daemon", "before it starts"])
def test_a_worker_settles_rival_records(rivalry, imported, tmp_path):
    before = whet("lookup", "stranger.onnx", "--db", "ours.db")
    if imported == "before it starts":
        assert whet("db", "import", "all.db", "--db", "ours.db")["rivals"] == len(rivalry)
    with serving(tmp_path / "ours.db") as daemon:
        server = ("--server", daemon["address"])
        [job] = whet("db", "import", "all.db", *server)["jobs"]
        assert whet("db", "import", "all.db", "--db", "ours.db")["jobs"] == [job]
        assert {fields[-1] for fields in lines_of("rival", *server)} == rivalry
        assert whet("lookup", "stranger.onnx", *server) == before
        with background(tmp_path / "worker.log", "worker", *server):
            assert whet("job", "watch", job, *server)["state"] == "done"
    assert_settled(rivalry)


def test_without_a_daemon_the_next_tune_settles_rival_records(rivalry):
    whet("db", "import", "all.db", "--db", "ours.db")
    whet("tune", "stranger.onnx", "--db", "ours.db", "--trials", 1)
    assert_settled(rivalry)


def test_bad_and_foreign_files_are_refused_with_nothing_lost(tmp_path):
    sound = Path("all.db").read_bytes()
    Path("empty.db").touch()
    Path("short.db").write_bytes(sound[: len(sound) // 2])
    edit("foreign.db", "CREATE TABLE notes (text)")
    for name, script in {
        "newer.db": "PRAGMA user_version = 99",
        "forged.db": "UPDATE confirmed SET cost = cost / 2",
        "illegal.db": "INSERT INTO rivals VALUES (1, 'llvm direct | own vector=9x9', 0)",
    }.items():
        Path(name).write_bytes(sound)
        edit(name, script)
    reasons = {
        "absent.db": "does not exist",
        "empty.db": "it is empty",
        "layer.whet": "not a Whet database",
        "short.db": "damaged",
        "foreign.db": "another program's",
        "newer.db": "newer Whet",
        "forged.db": "another point, schedule or cost",
        "illegal.db": "vector=9x9",
    }

    def assert_refused(*store):
        for name, reason in reasons.items():
            done = attempt("db", "import", name, *store)
            assert (done.returncode, reason in done.stderr) == (2, True), done.stderr

    assert_refused("--db", "new.db")
    assert not Path("new.db").exists()
    assert_refused("--db", "all.db")
    assert Path("all.db").read_bytes() == sound
    before = dump("--db", "all.db")
    with serving(tmp_path / "all.db") as daemon:
        assert_refused("--server", daemon["address"])
    assert dump("--db", "all.db") == before


def test_check_finds_damage():
    assert attempt("db", "check", "--db", "all.db").stdout == "ok\n"
    sound = Path("all.db").read_bytes()
    Path("torn.db").write_bytes(sound[:-8192] + bytes(8192))
    edit("all.db", "DELETE FROM trials WHERE id = (SELECT min(trial) FROM confirmed)")
    for name, fault in (("torn.db", ""), ("all.db", "confirmed refers to missing rows of trials")):
        done = attempt("db", "check", "--db", name, "--json")
        assert done.returncode == 1
        assert any(fault in found for found in json.loads(done.stdout)["faults"])


@pytest.mark.parametrize("served", [False, True])
def test_pruning_drops_losers_and_changes_no_answer(served, tmp_path):
    def answers():
        builds = (("network.onnx", *LIBRARIES), ("layer.whet", *RANGE), ("similar.onnx",))
        plans = [whet("lookup", *flags, "--db", "all.db", "--explain") for flags in builds]
        return dump("--db", "all.db"), plans

    def trials():
        return sum(select("all.db", f"SELECT count(*) FROM {t}trials")[0] for t in ("", "plan_"))

    before, trials_before, bytes_before = answers(), trials(), Path("all.db").stat().st_size
    with contextlib.ExitStack() as stack:
        store = ("--db", "all.db")
        if served:
            store = ("--server", stack.enter_context(serving(tmp_path / "all.db"))["address"])
        assert whet("db", "prune", *store)["trials"] == 0
        dropped = whet("db", "prune", *store, "--older-than", 0)["trials"]
    assert dropped == trials_before - trials() > 0
    assert Path("all.db").stat().st_size <= bytes_before
    assert whet("db", "check", "--db", "all.db")["ok"]
    assert answers() == before
    assert whet("tune", "stranger.onnx", "--db", "all.db", "--trials", 5)["trials"] > 0


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_finds_a_record_with_reflection_and_the_text_alone(tmp_path):
    [workload] = whet("lookup", "layer.whet", *RANGE, "--db", "all.db")["workloads"]
    request = json.dumps({"queries": [{"workload": LAYER, "sizes": {"M": 16}}]})
    with serving(tmp_path / "all.db") as daemon:
        line = ["grpcurl", "-plaintext", "-d", request, daemon["address"]]
        [answer] = json.loads(subprocess.check_output([*line, "whet.v1.Schedules/Find"]))["answers"]
    assert (answer["match"], answer["key"]) == ("EXACT", workload["key"])
    assert answer["record"]["schedule"] == answer["schedule"]
