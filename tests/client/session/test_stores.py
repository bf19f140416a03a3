import shutil
import socket

import numpy as np
import pytest

from tests import cli
from tests.client.session.host import Session, work_of_children
from tests.client.session.models import from_text
from tests.graphs import dense_layer
from whet._errors import InvalidArgument


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    return dense_layer(tmp_path_factory.mktemp("layer") / "layer.onnx", 5, 19, 7)


@pytest.fixture(scope="module")
def tuned(layer):
    cli.whet("tune", layer, "--trials=4", "--db", layer.with_suffix(".db"))
    return layer.with_suffix(".db")


def test_new_records_give_a_new_library(layer, tuned, tmp_path):
    db = tmp_path / "records.db"
    assert Session(layer, db=db)["tuned_workloads"] == 0
    assert not db.exists()
    shutil.copy(tuned, db)
    session = Session(layer, db=db)
    assert session["tuned_workloads"] == session["workloads"] > 0
    assert Session(layer)["tuned_workloads"] == 0

    before = work_of_children()
    assert Session(layer, db=db)["library"] == session["library"]
    assert work_of_children() == before


def test_the_same_records_elsewhere_need_no_compile(layer, tuned, tmp_path):
    library = Session(layer, db=tuned)["library"]
    assert Session(layer, db=shutil.copy(tuned, tmp_path / "copy.db"))["library"] == library


def test_a_damaged_database_is_an_error_only_if_the_user_named_it(layer, tmp_path):
    db = tmp_path / "data/whet/records.db"
    db.parent.mkdir(parents=True)
    db.write_text("not a database " * 99)
    assert "default schedules" in Session(layer).notes[0]
    with pytest.raises(InvalidArgument, match=r"records\.db"):
        Session(layer, db=db)


def test_a_daemon_gives_records_that_outlast_it(layer, tuned, tmp_path):
    with cli.reserved_address() as address:
        down = Session(layer, server=address)
    assert down["tuned_workloads"] == 0
    assert address in down.notes[0]

    db = shutil.copy(tuned, tmp_path / "served.db")
    with cli.background(tmp_path / "log", "serve", "--db", db, "--listen", address):
        cli.wait_until(lambda: cli.attempt("status", "--server", address).returncode == 0, "it")
        up = Session(layer, server=address)
    assert (up["tuned_workloads"], up.notes) == (up["workloads"], [])

    gone = Session(layer, server=address)
    assert gone["library"] == up["library"]
    assert "the records that were cached" in gone.notes[0]


def test_a_daemon_that_never_answers_stops_neither_a_load_nor_a_run(tmp_path):
    text = "g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        session = Session(from_text(tmp_path / "model.onnx", text), server=address)
        (y,) = session.run(a=np.zeros(1, np.float32), b=np.ones(2, np.float32))
        assert y.tolist() == [0, 1, 1]
        (note,) = session.notes  # A run that had asked would have added one.
        assert "did not answer in time" in note
