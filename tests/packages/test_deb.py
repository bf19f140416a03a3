"""The .deb of the build folder WHET_BUILD, unpacked. tests/packages/run installs it."""

import re
import shutil
from pathlib import Path

import pytest

from tests.packages.commands import BUILD, run

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="This is not Debian.")


def packages_of(libraries):
    """Debian lists some files under /lib, and others under /usr/lib, which is the same folder."""
    patterns = ["*" + str(Path(path).resolve()).removeprefix("/usr") for path in libraries]
    return {line.split(":")[0] for line in run("dpkg", "--search", *patterns).splitlines()}


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    """Its contents are in the folder "root" beside it."""
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "DEB", "-B", folder)
    (file,) = folder.glob("whet_*.deb")
    run("dpkg-deb", "--extract", file, folder / "root")
    return file


def test_it_has_a_copyright_file_and_the_notices_that_this_names(deb):
    documents = deb.parent / "root/usr/share/doc/whet"
    named = re.findall(r"\S+-dev$", (documents / "copyright").read_text(), re.MULTILINE)
    assert len(named) == 3
    assert all("Copyright" in (documents / "notices" / name).read_text() for name in named)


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
    assert "libllvm19" in packages and missing == []
