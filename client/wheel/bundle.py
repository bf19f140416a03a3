"""Copies a build's binaries into the wheel's package, with the libraries that the program loads.

auditwheel judges the result, but cannot do the copying, since it renames what it copies. oneDNN and
OpenBLAS, which are opened at run time, would then load a second libgomp, and Whet would set the
threads of one while the other did the work. The program is a process of its own, so the libraries'
own names clash with nothing.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from client.wheel import notices, symbol_versions

PROGRAM = "bin/whet"
HOSTS = ("_native.abi3.so", "libwhet_provider.so")
# Every manylinux system has these.
SYSTEM_LIBRARY = re.compile(r"ld-linux.*|lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\+\+|z)\.so\..*")


def libraries_to_bundle(program: Path) -> dict[str, Path]:
    """By the names under which they are asked for."""
    # LD_LIBRARY_PATH would swap in libraries that the program was not linked with.
    listing = subprocess.check_output(["ldd", program], text=True, env={"PATH": os.environ["PATH"]})
    found = re.findall(r"^\s*(\S+) => (.+?)(?: \(0x\w+\))?$", listing, re.MULTILINE)
    if lost := [name for name, path in found if path == "not found"]:
        sys.exit(f"{program} needs {', '.join(lost)}, which cannot be found")
    return {name: Path(path) for name, path in found if not SYSTEM_LIBRARY.fullmatch(name)}


def bundle(build: Path, package: Path, licences: Path) -> None:
    built = build / "python/whet"
    if absent := [name for name in (PROGRAM, *HOSTS) if not (built / name).exists()]:
        sys.exit(f"{built} lacks {', '.join(absent)}, and no wheel is made without them")

    for folder in ("bin", "libs"):
        (package / folder).mkdir(parents=True, exist_ok=True)
    for name in (PROGRAM, *HOSTS):
        subprocess.run(["strip", "-o", package / name, built / name], check=True)
        symbol_versions.use_older(package / name)
    libraries = libraries_to_bundle(built / PROGRAM)
    copies = [shutil.copyfile(path, package / "libs" / name) for name, path in libraries.items()]
    for copy in copies:
        symbol_versions.use_older(copy)
    # Unlike a RUNPATH, an RPATH beats LD_LIBRARY_PATH.
    search_path = ["--force-rpath", "--set-rpath", "$ORIGIN/../libs"]
    subprocess.run(["patchelf", *search_path, package / PROGRAM, *copies], check=True)
    notices.write(licences, libraries.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("build", "package", "licences"):
        parser.add_argument(argument, type=Path)
    bundle(**vars(parser.parse_args()))
