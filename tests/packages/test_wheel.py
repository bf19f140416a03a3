"""The wheel of the build folder WHET_BUILD. tests/packages/run tries it in a bare Debian."""

import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import numpy as np
import pytest

from tests import cli, graphs
from tests.cli import ROOT
from tests.packages.commands import BUILD, PLUG_IN, run
from tests.packages.origins import packages_of, projects_compiled_in, projects_of

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="This is not Debian.")
PIP = (sys.executable, "-m", "pip")
SYSTEM_LIBRARIES = {"libc", "libgcc_s", "libm", "libpthread", "libstdc++", "libz"}
# What RHEL 9 has, which is no more than Ubuntu 22.04 has.
NEWEST = {"GLIBC": (2, 34), "GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (7, 0, 0)}


@pytest.fixture(scope="module", autouse=True)
def environment_of_a_user():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PYTHONPATH", "WHET_PROGRAM", "WHET_DB", "WHET_SERVER", "CMAKE_PREFIX_PATH"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if not PLUG_IN.exists():
        pytest.skip("The build has no plug-in, for want of ONNX Runtime's headers.")
    folder = tmp_path_factory.mktemp("wheel")
    run(ROOT / "client/wheel/make", BUILD, folder)
    (file,) = folder.iterdir()
    return file


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """It borrows NumPy and ONNX Runtime from the tests' own, so that nothing is downloaded."""
    folder = tmp_path_factory.mktemp("venv") / "my venv"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(*PIP, "--python", folder / "bin/python", "install", "--no-deps", "--no-index", wheel)
    (site_of(folder) / "borrowed.pth").write_text(sysconfig.get_path("platlib"))
    return folder


def site_of(venv):
    return next(venv.glob("lib/python*/site-packages"))


def binaries(venv):
    package = site_of(venv) / "whet"
    return [package / "bin/whet", *package.glob("*.so"), *package.glob("libs/*")]


def test_it_is_under_60_mb_and_for_any_python_from_3_10(wheel):
    assert wheel.stat().st_size < 60e6
    version = run(BUILD / "bin/whet", "--version").split()[1]
    assert wheel.name.startswith(f"whet-{version}-cp310-abi3-manylinux_")


@pytest.mark.skipif(platform.libc_ver()[1] != "2.36", reason="The promise is for Debian 12.")
def test_it_needs_no_more_than_rhel_9_has(wheel, venv):
    assert "manylinux_2_34_" in wheel.name
    for binary in binaries(venv):
        needs = run("readelf", "--version-info", binary).partition("Version needs")[2]
        for family, version in re.findall(rf"Name: ({'|'.join(NEWEST)})_(\S+)", needs):
            assert tuple(map(int, version.split("."))) <= NEWEST[family], (binary, family, version)


def test_it_loads_only_its_own_libraries_and_those_of_every_system(venv):
    package = site_of(venv) / "whet"
    for binary in (package / "bin/whet", package / "_native.abi3.so", package / PLUG_IN.name):
        loaded = re.findall(r"(\S+)\.so\S* => (.+) \(", run("ldd", binary))
        outside = {name for name, path in loaded if not path.startswith(f"{package}/")}
        assert {"libc"} <= outside <= SYSTEM_LIBRARIES


def test_it_has_every_file_of_the_package(venv):
    source, installed = ROOT / "client/python/whet", site_of(venv) / "whet"
    files = [file for file in source.rglob("*") if file.is_file() and file.suffix != ".pyc"]
    for file in files:
        assert (installed / file.relative_to(source)).read_bytes() == file.read_bytes()
    assert source / "py.typed" in files


def test_it_has_the_notices_of_all_that_it_holds(venv):
    (notices,) = site_of(venv).glob("whet-*.dist-info/licenses")
    bundled = {file.name for file in (site_of(venv) / "whet/libs").iterdir()}
    originals = dict(re.findall(r"(\S+) => (\S+)", run("ldd", BUILD / "bin/whet")))
    projects = projects_of(packages_of(originals[name] for name in bundled))
    assert {"grpc", "xgboost"} <= projects
    index = (notices / "NOTICES").read_text()
    for project in projects | projects_compiled_in() | {"onnxruntime"}:
        assert f"\n{project} " in index
        assert "copyright" in (notices / project).read_text().lower()
    assert "Apache License" in (notices / "common-licenses/Apache-2.0").read_text()


def test_it_tunes_compiles_and_runs_with_no_other_program(venv, tmp_path):
    model = graphs.dense_layer(tmp_path / "layer.onnx", 23, 131, 77)
    x = np.random.default_rng(0).standard_normal((23, 131), np.float32)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", cli.run_peer(cli.peer_session(model), {"x": x})["y"])
    script = Path(__file__).with_name("use_wheel.py")
    settings = (f"PATH={venv}/bin", f"WHET_CACHE_DIR={tmp_path}/cache", f"XDG_DATA_HOME={tmp_path}")
    run("env", "-C", tmp_path, *settings, "python", script, "--plug-in")
    assert (tmp_path / "arm.a").exists()


def test_the_command_ends_as_the_program_does(venv):
    assert subprocess.run([venv / "bin/whet", "--absent"], capture_output=True).returncode == 2
    reader, writer = os.pipe()
    os.close(reader)
    ends = [subprocess.call([top / "bin/whet", "--help"], stdout=writer) for top in (venv, BUILD)]
    os.close(writer)
    assert ends == [-signal.SIGPIPE] * 2


def test_the_light_package_asks_for_the_same():
    whole, light = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "client/python")
    )
    for key in ("name", "requires-python", "dependencies", "optional-dependencies"):
        assert whole[key] == light[key]


def test_pip_names_all_that_is_missing_before_it_builds(tmp_path):
    needed = (ROOT / "client/cmake/debian/build-packages.txt").read_text().split()
    states = dict.fromkeys(needed, "installed") | {"libonnx-dev": "config-files"}
    del states["llvm-19-dev"]
    answer = "".join(f"{name} {state};" for name, state in states.items())
    (tmp_path / "dpkg-query").write_text(f"#!/bin/sh\nprintf '{answer}'\n")
    (tmp_path / "dpkg-query").chmod(0o755)
    settings = (f"WHET_DPKG_QUERY={tmp_path}/dpkg-query", "WHET_CONDA=OFF")
    printed = run(
        *("env", f"XDG_CACHE_HOME={tmp_path}", *PIP, "wheel", "--no-build-isolation", "--no-deps"),
        *(f"--config-settings=cmake.define.{setting}" for setting in settings),
        *("--wheel-dir", tmp_path, ROOT),
        succeeds=False,
    )
    assert re.search(r"apt-get install libonnx-dev llvm-19-dev$", printed, re.MULTILINE), printed
    assert "The headers of ONNX Runtime 1.24 or later are missing" in printed
