"""Writes the notices of others' code in the wheel, as Debian's packages have them."""

import re
import shutil
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

LISTS = Path(__file__).resolve().parents[1] / "cmake/debian"
COMMON_LICENCES = Path("/usr/share/common-licenses")
PREFACE = """\
Whet states no licence of its own. This wheel holds code of the projects below: shared libraries,
archives that were linked in, or headers that were compiled in. The notices and licences of each are
in the file of its name, and the licences that those cite are in common-licenses. Each version is
that of a source package of the distribution that the wheel was built on, which has the source code.

"""
NOT_DEBIAN = """\
This wheel was built without Debian's packages, so it lacks the notices of the code that it holds.
It is for use where it was built, and must not be passed on.
"""


def query(*arguments: str) -> str:
    return subprocess.check_output(["dpkg-query", *arguments], text=True)


def packages_of(libraries: Collection[Path]) -> set[str]:
    # Debian lists some files under /lib, and others under /usr/lib, which is the same folder.
    patterns = ["*" + str(library.resolve()).removeprefix("/usr") for library in libraries]
    try:
        return {line.partition(": ")[0] for line in query("--search", *patterns).splitlines()}
    except subprocess.CalledProcessError:
        sys.exit("A library that no package has would be bundled, and its notices are unknown")


def collect(libraries: Collection[Path]) -> dict[str, str]:
    """The text of each file, for the bundled libraries and all that Whet is compiled against."""
    built_with = (LISTS / "build-packages.txt").read_text().split()
    packages = {*packages_of(libraries), *(name for name in built_with if "-dev" in name)}
    texts = {"onnxruntime": (LISTS / "onnxruntime-licence.txt").read_text("utf-8")}
    versions = {"onnxruntime": "(its headers, which are not from the distribution)"}
    fields = r"${Package} ${source:Package} ${source:Version}\n"
    for line in query("--show", f"--showformat={fields}", *packages).splitlines():
        package, source, version = line.split()
        versions[source] = version
        texts[source] = Path("/usr/share/doc", package, "copyright").read_text("utf-8")
    cited = set(re.findall(r"common-licenses/([\w.-]*\w)", "".join(texts.values())))
    for licence in COMMON_LICENCES.iterdir():
        if licence.name in cited:
            texts[f"common-licenses/{licence.name}"] = licence.read_text("utf-8")
    index = "".join(f"{name} {versions[name]}\n" for name in sorted(versions))
    return {**texts, "NOTICES": PREFACE + index}


def write(folder: Path, libraries: Collection[Path]) -> None:
    """Writes NOTICES, which lists the projects, and a file for each."""
    texts = collect(libraries) if shutil.which("dpkg-query") else {"NOTICES": NOT_DEBIAN}
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
