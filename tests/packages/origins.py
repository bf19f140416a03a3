"""Whose code is in the binaries of the build folder, as Ninja and dpkg have recorded it."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from tests.packages.commands import BUILD, run

# The compiler's and the system's own headers, whose licences ask for no notice in a binary.
TOOLCHAIN = {"gcc-12", "glibc", "linux"}


def packages_of(files: Iterable[str | Path]) -> set[str]:
    """Debian lists some files under /lib, and others under /usr/lib, which is the same folder."""
    paths = [str(Path(file).resolve()) for file in files]
    patterns = [re.sub(r"^(/usr)?/lib/", "*/lib/", path) for path in paths]
    return {line.split(":")[0] for line in run("dpkg", "--search", *patterns).splitlines()}


def projects_of(packages: Iterable[str]) -> set[str]:
    return set(run("dpkg-query", "-Wf", "${source:Package} ", *packages).split())


def projects_compiled_in() -> set[str]:
    """By their headers and archives. Of Python, an extension holds only declarations."""
    ask = ("ninja", "-C", BUILD, "-n", "-t")
    inputs = shlex.split(run(*ask, "inputs", "python_package"))
    objects = [name for name in inputs if name.endswith((".o", ".pch"))]
    headers = re.findall(r"^    (/usr/.+)", run(*ask, "deps", *objects), re.MULTILINE)
    archives = [name for name in inputs if re.fullmatch(r"/usr/.*\.a", name)]
    files = {name for name in (*headers, *archives) if "/python3" not in name}
    projects = projects_of(packages_of(files)) - TOOLCHAIN
    assert {"llvm-toolchain-19", "cli11"} <= projects
    return projects
