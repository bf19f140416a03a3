"""The .deb of the build folder WHET_BUILD, unpacked. tests/packages/run installs it."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest

from tests import cli, graphs
from tests.packages.commands import BUILD, PLUG_IN, run
from tests.packages.origins import packages_of, projects_compiled_in, projects_of

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="This is not Debian.")


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    """Its contents are in the folder "root" beside it."""
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "DEB", "-B", folder)
    (file,) = folder.glob("whet_*.deb")
    run("dpkg-deb", "--extract", file, folder / "root")
    return file


def test_it_has_the_notices_of_all_that_is_compiled_in(deb):
    documents = deb.parent / "root/usr/share/doc/whet"
    assert '"notices"' in (documents / "copyright").read_text()
    notices = {file.name: file.read_text() for file in (documents / "notices").iterdir()}
    assert "Microsoft" in notices.pop("onnxruntime")
    assert all("copyright" in text.lower() for text in notices.values())
    assert projects_compiled_in() <= projects_of(notices)


@pytest.mark.skipif(not PLUG_IN.exists(), reason="The build has no plug-in.")
def test_the_plug_in_runs_a_model_with_the_program_beside_it(deb, tmp_path, monkeypatch):
    folder = deb.parent / "root/usr/lib/whet"
    assert (folder / "bin/whet").samefile(deb.parent / "root/usr/bin/whet")
    monkeypatch.delenv("WHET_PROGRAM", raising=False)
    monkeypatch.setenv("WHET_CACHE_DIR", str(tmp_path / "cache"))
    model = graphs.dense_layer(tmp_path / "layer.onnx", 23, 131, 77)
    feeds = {"x": np.random.default_rng(0).standard_normal((23, 131), np.float32)}

    onnxruntime.register_execution_provider_library("whet", str(folder / PLUG_IN.name))
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == "WhetExecutionProvider"]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(devices, {})
    (y,) = onnxruntime.InferenceSession(model, options).run(None, feeds)
    np.testing.assert_allclose(y, cli.run_peer(cli.peer_session(model), feeds)["y"], atol=1e-5)


def test_depends_names_the_package_of_every_library_that_the_program_loads(deb):
    program = deb.parent / "root/usr/bin/whet"
    assert run(program, "--version").startswith("whet ")

    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", run("readelf", "--dynamic", program))
    paths = dict(re.findall(r"(\S+) => (\S+)", run("ldd", program)))
    packages = packages_of(paths[name] for name in needed if not name.startswith("ld-linux"))
    depends = {entry.split()[0] for entry in run("dpkg-deb", "--field", deb, "Depends").split(",")}
    # A library's package may ask that a virtual package, which it provides, be named in its place.
    provides = {name: run("dpkg-query", "-Wf", "${Provides}", name) for name in packages - depends}
    missing = [name for name, others in provides.items() if not depends & {*others.split(", ")}]
    assert "libsqlite3-0" in packages and "libllvm19" not in depends and missing == []
