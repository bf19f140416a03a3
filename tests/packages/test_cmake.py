"""whet_add_model and Whet::client, against a `cmake --install` of the build folder WHET_BUILD."""

import platform
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli import ROOT
from tests.graphs import dense_layer
from tests.packages.commands import BUILD, run

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, as a tarball's contents are."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "the prefix")


class Project:
    def __init__(self, folder, prefix):
        self.source, self.build, self.prefix = folder / "my source", folder / "my build", prefix
        self.source.mkdir()

    def write(self, body, languages="NONE", whet="find_package(Whet 0.1 REQUIRED)"):
        head = f"cmake_minimum_required(VERSION 3.21)\nproject(User {languages})\n{whet}\n"
        (self.source / "CMakeLists.txt").write_text(head + body)

    def copy(self, folder):
        shutil.copytree(folder, self.source, dirs_exist_ok=True)

    def configure(self, *flags, succeeds=True):
        where = ("-S", self.source, "-B", self.build, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        return " ".join(run("cmake", *where, *flags, succeeds=succeeds).split())

    def make(self, succeeds=True):
        return run("cmake", "--build", self.build, succeeds=succeeds)


@pytest.fixture
def project(prefix, tmp_path, monkeypatch):
    monkeypatch.delenv("WHET_DB", raising=False)
    monkeypatch.delenv("WHET_SERVER", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("WHET_CORE_CLAIMS", str(tmp_path / "cores"))
    monkeypatch.setenv("CMAKE_GENERATOR", "Ninja")
    return Project(tmp_path, prefix)


def check_example(printed):
    w = (np.arange(24) % 5 - 2).reshape(3, 8) / 4
    e = np.exp((np.arange(16) % 3).reshape(2, 8) @ w.T + [0.5, 0, -0.5])
    got = np.loadtxt(printed.splitlines())
    np.testing.assert_allclose(got, e / e.sum(1, keepdims=True), atol=1e-4)


def test_the_example_links_a_static_kernel_and_a_shared_model(project):
    project.copy(project.prefix / "share/doc/whet/example")
    project.configure()
    project.make()
    check_example(run(project.build / "example"))
    libraries = run("ldd", project.build / "example")
    assert "libsoftmax.so =>" in libraries and "dense" not in libraries and "grpc" not in libraries


@pytest.mark.skipif(platform.machine() != "x86_64", reason="It would be no cross build.")
def test_the_example_cross_compiles(project):
    project.copy(ROOT / "client/cmake/example")
    project.configure("--toolchain", project.source / "aarch64.cmake")
    project.make()
    check_example(run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", project.build / "example"))


@pytest.mark.parametrize(("generator", "kind"), [("Ninja", ""), ("Unix Makefiles", "STATIC")])
def test_rebuilds_when_a_source_changes_and_not_otherwise(project, generator, kind):
    path, data, database = (project.source / f"a=b layer.{end}" for end in ("onnx", "data", "db"))
    model = onnx.load(dense_layer(path, "rows", 19, 7))
    onnx.save(model, path, save_as_external_data=True, location=data.name, size_threshold=0)
    shutil.copy(HERE / "print_hash.c", project.source)
    call = f"""
    whet_add_model(layer MODEL "a=b layer.onnx" DB "a=b layer.db" TARGET host DIMS rows=3 {kind})
    add_executable(app print_hash.c)
    target_link_libraries(app PRIVATE layer)
    """
    project.write(call, "C")
    assert "a=b layer.db does not exist" in project.configure("-G", generator)

    def rebuilds():
        log = project.make()
        assert "print_hash.c" not in log or "rows=4" in call
        assert "Compiling model" not in project.make()
        return "Compiling model layer" in log

    project.make()
    first = run(project.build / "app")
    assert not rebuilds()
    project.configure()
    assert not rebuilds()

    data.write_bytes(bytes(data.stat().st_size))
    assert rebuilds()
    assert run(project.build / "app") != first

    whet = project.prefix / "bin/whet"
    run(whet, "tune", path, "--dim=rows=3", "--trials=1", "--db", database)
    assert rebuilds()
    for source in (path, database, whet):
        source.touch()
        assert rebuilds(), source
    call = call.replace("rows=3", "rows=4")
    project.write(call, "C")
    assert rebuilds()


def test_a_colon_in_a_path_causes_no_rebuild(project):
    dense_layer(project.source / "a:b.onnx", 2, 3, 4)
    project.write("whet_add_model(model MODEL a:b.onnx TARGET host)")
    project.configure()
    assert "Compiling model" in project.make()
    assert "Compiling model" not in project.make()


def test_keywords_become_flags_in_a_subdirectory_build(project, tmp_path):
    spy = tmp_path / "spy"
    spy.write_text('#!/bin/sh\nprintf "<%s>" "$@"\nexit 1\n')
    spy.chmod(0o755)
    project.write(
        """whet_add_model(2-model MODEL CMakeLists.txt TARGET aarch64+dotprod aarch64
           SERVER tuner:1 THREADS 4 DIMS "max len=1..9@2,3" "n=(a+b)*2" SHAPES x=1xn y=2 OUTPUTS p q
           BACKENDS llvm dnnl WITHOUT winograd copy WEIGHTS runtime
           STATIC REQUIRE_TUNED TUNE_MISSES)""",
        whet=f'add_subdirectory("{ROOT}" whet)',
    )
    project.configure(f"-DWHET_PROGRAM={spy}")
    assert (
        f"<compile><{project.source}/CMakeLists.txt><--target=aarch64+dotprod,aarch64>"
        "<--server=tuner:1><--threads=4><--weights=runtime><--backends=llvm,dnnl>"
        "<--without=winograd,copy><--outputs=p,q>"
        "<--dim=max len=1..9@2,3><--dim=n=(a+b)*2><--shape=x=1xn><--shape=y=2>"
        "<--require-tuned><--tune-misses><--name><model_2_model>"
        "<-o><whet_models/2-model/lib2-model.a>"
    ) in project.make(succeeds=False)


def test_require_tuned_fails_every_build_until_there_are_records(project):
    dense_layer(project.source / "m.onnx", 2, 3, 4)
    project.write("whet_add_model(model MODEL m.onnx TARGET host REQUIRE_TUNED)")
    project.configure()
    for _ in range(2):
        assert "whet tune" in project.make(succeeds=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("MODEL m.onnx", "TARGET is required"),
        ("TARGET host", "MODEL is required"),
        ("MODEL m.onnx TARGET host DIM n=1", "unknown arguments: DIM n=1"),
        ("MODEL m.onnx TARGET host DB", "no value follows DB"),
        ("MODEL m.onnx TARGET host DB a SERVER b:1", "not both"),
        ("MODEL m.onnx TARGET host WEIGHTS none", "baked or runtime"),
    ],
)
def test_misuse_stops_the_configuration(project, arguments, message):
    project.write(f"whet_add_model(model {arguments})")
    assert message in project.configure(succeeds=False)


def test_the_client_links_without_llvm(project):
    project.copy(HERE / "client")
    # Found through a link, as /usr/lib is through /lib.
    (project.source / "lib").symlink_to(project.prefix / "lib")
    project.configure(f"-DWhet_DIR={project.source}/lib/cmake/Whet")
    project.make()
    model, database = dense_layer(project.source / "m.onnx", 2, 3, 4), project.source / "r.db"
    run(project.prefix / "bin/whet", "tune", model, "--trials=1", "--db", database)
    assert "llvm direct" in run(project.build / "find", database)
    assert "LLVM" not in run("ldd", project.build / "find")
