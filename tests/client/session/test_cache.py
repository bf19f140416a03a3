import contextlib
import os
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

from tests import cli
from tests.client.session.host import Session, finish, start, work_of_children
from tests.client.session.models import from_text, scaling
from whet._errors import Error, InvalidArgument, Refused

# Of a model whose weights are more than a session holds in memory.
LARGE = 200_000
# No 16-bit float holds it, so weights of this value take all of their four bytes.
WIDE_FACTOR = 2049


@pytest.fixture
def model(tmp_path):
    return scaling(tmp_path / "model.onnx", 2)


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def leftovers(folder):
    return [*folder.glob("*.work"), *folder.glob("*.lock")]


def test_a_second_load_starts_no_child(model, tmp_path):
    assert not Session(model)["cached"]
    before = work_of_children()
    for same in (model, shutil.copy(model, tmp_path / "copy.onnx"), model.read_bytes()):
        session = Session(same)
        assert session["cached"]
        assert session.factor() == 2
    assert work_of_children() == before


def test_options_are_part_of_the_key(model):
    choices = [{}, {"threads": 2}, {"dims": ["rows=2"]}]
    assert len({Session(model, **options)["library"] for options in choices}) == 3


@contextlib.contextmanager
def keeping_size_and_time(path):
    before = path.stat()
    yield
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.parametrize("size", [8, LARGE])
def test_a_model_replaced_with_the_same_size_and_time_is_compiled_again(tmp_path, size):
    path = scaling(tmp_path / "model.onnx", 2, size)
    first = Session(path)
    with keeping_size_and_time(path):
        scaling(path, 3, size)
    assert Session(path).factor() == 3
    assert first.factor() == 2


def with_external_data(path, factor):
    model = onnx.load(scaling(path, factor))
    path.with_name("weights.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_is_part_of_the_key(tmp_path):
    path = with_external_data(tmp_path / "model.onnx", 2)
    content = path.read_bytes()
    assert Session(path).factor() == 2
    with keeping_size_and_time(tmp_path / "weights.bin"):
        with_external_data(path, 3)
    assert path.read_bytes() == content
    assert Session(path).factor() == 3
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InvalidArgument, match=r"weights\.bin.*belongs beside the model"):
        Session(path)


def test_external_data_outside_the_folder_is_not_read(tmp_path):
    (tmp_path / "inner").mkdir()
    path = with_external_data(tmp_path / "inner/model.onnx", 2)
    data = path.with_name("weights.bin")
    data.symlink_to(data.rename(tmp_path / "elsewhere.bin"))
    with pytest.raises(InvalidArgument, match="outside the model's folder"):
        Session(path)


def test_a_refusal_is_cached_and_names_the_file(tmp_path):
    path = from_text(tmp_path / "a.onnx", "g (float[2,2] x) => (float y) { y = Unheard(x) }")
    with pytest.raises(Refused, match=r"a\.onnx: .*\n.*Unheard"):
        Session(path)
    before = work_of_children()
    with pytest.raises(Refused, match=r"b\.onnx: .*\n.*Unheard"):
        Session(path.rename(tmp_path / "b.onnx"))
    assert work_of_children() == before


def test_mistakes_are_not_refusals(model, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:-9])
    with pytest.raises(InvalidArgument, match=r"cut\.onnx: this ONNX model is truncated"):
        Session(tmp_path / "cut.onnx")
    with pytest.raises(InvalidArgument, match=r"absent\.onnx: no such file"):
        Session(tmp_path / "absent.onnx")
    with pytest.raises(InvalidArgument, match="no dimension 'row'; it has 'rows'"):
        Session(model, dims=["row=2"])
    with pytest.raises(InvalidArgument, match="threads"):
        Session(model, threads=-1)


def test_of_many_processes_one_compiles(model, cache):
    results = [finish(process) for process in [start(model) for _ in range(6)]]
    assert [result["factor"] for result in results] == [2] * 6
    assert [result["cached"] for result in results].count(False) == 1
    assert not leftovers(cache)


def test_of_many_threads_one_compiles(model):
    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(Session, [model] * 8))
    assert [session.factor() for session in sessions] == [2] * 8
    assert [session["cached"] for session in sessions].count(False) == 1


@pytest.mark.parametrize("moment", ["secret", "*.work/source", "*.json", "*.work/request"])
def test_a_kill_leaves_nothing_in_the_way(tmp_path, cache, moment):
    model = scaling(tmp_path / "model.onnx", 2, LARGE)
    victim = start(model)
    while victim.poll() is None:
        with contextlib.suppress(FileNotFoundError):
            if any(cache.glob(moment)):
                break
    victim.kill()
    victim.communicate()
    assert Session(model).factor() == 2
    assert Session(scaling(model, 3)).factor() == 3
    assert not leftovers(cache)


def test_an_interrupted_compile_leaves_nothing(model, cache):
    class Impatient(Session):
        def tick(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Impatient(scaling(model, 2, LARGE))
    assert not leftovers(cache)
    assert Session(model).factor() == 2


def test_a_host_that_ignores_its_children_still_compiles(model):
    handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert Session(model).factor() == 2
    finally:
        signal.signal(signal.SIGCHLD, handler)


DAMAGES = {
    "emptied": lambda content: b"",
    "zeroed": lambda content: bytes(len(content)),
    "one bit": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_file_is_made_again(model, cache, damage):
    Session(model)
    for pattern in ("*.so", "*.json", "secret"):
        for file in cache.glob(pattern):
            file.write_bytes(damage(file.read_bytes()))
        assert not Session(model)["cached"]
        assert Session(model)["cached"]
        assert Session(model).factor() == 2


def test_clearing_the_cache_does_not_disturb_a_session(model, cache):
    session = Session(model)
    shutil.rmtree(cache)
    assert session.factor() == 2
    assert not Session(model)["cached"]


def test_the_cache_is_private_whatever_the_umask(model, cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    umask = os.umask(0)
    try:
        library = Path(Session(model)["library"])
    finally:
        os.umask(umask)
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in cache.iterdir()} == {0o600}
    library.chmod(0o666)
    assert not Session(model)["cached"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_the_folder_of_another_user_is_not_used(model, cache):
    Session(model)
    os.chown(cache, 12345, 12345)
    session = Session(model)
    assert not session["cached"]
    assert "belongs to another user" in session.notes[0]


def test_the_default_places(model, tmp_path, monkeypatch):
    monkeypatch.delenv("WHET_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert Path(Session(model)["library"]).parent == tmp_path / "xdg/whet/compiled"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert Path(Session(model)["library"]).parent == tmp_path / ".cache/whet/compiled"


def test_a_temporary_folder_stands_in_for_one_that_cannot_be_made(model, tmp_path, monkeypatch):
    monkeypatch.setenv("WHET_CACHE_DIR", str(model))
    first, second = Session(model), Session(model)
    assert Path(first["library"]).parent == tmp_path / f"tmp/whet-{os.geteuid()}"
    assert len(first.notes) == 1
    assert (second["cached"], second.notes) == (True, [])
    monkeypatch.setenv("TMPDIR", "/proc")
    with pytest.raises(Error, match="set WHET_CACHE_DIR"):
        Session(model)


def after_mount(*arguments):
    """A prefix for a command that sees a mount of its own."""
    prefix = ["unshare", "-rm", "sh", "-c", f'mount {" ".join(map(str, arguments))} && "$@"', "-"]
    if subprocess.run([*prefix, "true"], check=False).returncode != 0:
        pytest.skip("this user cannot mount")
    return prefix


# The model has 800 kB. The disk fills at each step in turn.
@pytest.mark.parametrize("kilobytes", [4, 400, 1000, 2000])
def test_a_full_disk(tmp_path, cache, kilobytes):
    model = scaling(tmp_path / "model.onnx", WIDE_FACTOR, LARGE)
    cache.parent.mkdir()
    result = finish(start(model, *after_mount(f"-t tmpfs -o size={kilobytes}k x", cache.parent)))
    assert result["factor"] == WIDE_FACTOR
    assert "No space left on device" in result["notes"][0]


@pytest.mark.parametrize("option", ["ro", "noexec"])
def test_a_cache_on_a_restricted_mount_is_still_read(model, cache, option):
    mount = after_mount("--bind -o", option, model.parent, model.parent)
    assert not finish(start(model, *mount[:2]))["cached"]
    result = finish(start(model, *mount))
    assert (result["cached"], result["factor"]) == (True, 2)


def test_the_entry_used_longest_ago_goes_first_unless_it_is_in_use(tmp_path, cache, monkeypatch):
    a, b, c, d, e = (scaling(tmp_path / f"{i}.onnx", i + 2, LARGE) for i in range(5))
    in_use = Session(a)
    limit = int(size_of(cache) * 3.5)
    monkeypatch.setenv("WHET_CACHE_SIZE", str(limit))
    (cache / "mine.txt").write_text("not Whet's")
    libraries = {model: Path(Session(model)["library"]) for model in (b, c, b, d)}
    assert [model for model, library in libraries.items() if library.exists()] == [b, d]
    assert size_of(cache) <= limit
    assert Path(in_use["library"]).exists()

    library = Path(in_use["library"])
    del in_use
    Session(e)
    assert not library.exists()
    assert Session(b)["cached"]
    assert (cache / "mine.txt").exists()


def test_a_model_over_the_limit_runs_and_pushes_nothing_out(model, tmp_path, cache, monkeypatch):
    Session(model)
    monkeypatch.setenv("WHET_CACHE_SIZE", "0.5 MiB")
    session = Session(scaling(tmp_path / "large.onnx", WIDE_FACTOR, LARGE))
    assert session.factor() == WIDE_FACTOR
    assert "more than WHET_CACHE_SIZE" in session.notes[0]
    assert size_of(cache) <= 1 << 19
    assert Session(model)["cached"]
    monkeypatch.setenv("WHET_CACHE_SIZE", "plenty")
    with pytest.raises(InvalidArgument, match="WHET_CACHE_SIZE takes a size"):
        Session(model)


def test_the_commands_of_the_cache_are_hidden():
    assert "internal" not in cli.attempt("--help").stdout
