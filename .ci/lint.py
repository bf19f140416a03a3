"""Runs every linter on the given folders, or on the whole project. Started by ./dev lint."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
BUILD = ROOT / "build"


def layers(*folders: str, base: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Lets each folder include those before it, and `base`."""
    return {folder: (*base, *folders[:place]) for place, folder in enumerate(folders)}


# What each folder may include besides itself. An entry that ends in "/" takes in the folders below
# it, and any other is one folder or one file. The most specific key that a file lies in applies.
IR = ("proto/status.h", "compiler/ir/")
CPU = ("compiler/runtime/cpu.h",)
SCHEDULE = (*IR, "compiler/schedule/")
SEARCHABLE = (*SCHEDULE, "compiler/backends/", "compiler/graph/")
CLIENT = ("client/client.h", "client/session/protocol.h")
PROGRAM = ("proto/", "compiler/", "database/", "measure/", "tuner/", *CLIENT)
MAY_INCLUDE = {
    "proto/": (),
    **layers("compiler/runtime", "compiler/runtime/libraries", "compiler/runtime/cuda", base=()),
    "compiler/runtime/opaque": ("compiler/runtime/call.h",),
    **layers("compiler/ir", "compiler/ir/text", base=("proto/status.h",)),
    "compiler/ir/reference": ("proto/status.h", "compiler/ir"),
    "compiler/onnx/": IR,
    **layers(
        "compiler/schedule",
        "compiler/schedule/implementations",
        "compiler/schedule/cost",
        "compiler/schedule/lowering",
        "compiler/schedule/space",
        base=(*IR, *CPU),
    ),
    "compiler/backends/": (*SCHEDULE, "compiler/runtime/"),
    **layers(
        "compiler/graph",
        "compiler/graph/passes",
        "compiler/graph/keys",
        "compiler/graph/planning",
        base=(*SCHEDULE, "compiler/backends/", "proto/key_stem.h"),
    ),
    "compiler/codegen/": (*SCHEDULE, "compiler/runtime/"),
    "compiler/artifact/": (*SEARCHABLE, "compiler/codegen/", "compiler/runtime/"),
    "database/": ("proto/",),
    "database/planning/": ("proto/", *SEARCHABLE),
    **layers(
        "measure/judge",
        "measure/harness",
        "measure/rounds",
        "measure",
        base=("proto/", "compiler/"),
    ),
    **layers("tuner/search", "tuner/jobs", "tuner", base=("proto/", "database/", *SEARCHABLE)),
    "tuner/dashboard/": ("proto/", "database/", *SEARCHABLE),
    "tuner/service/": ("proto/", "database/", "tuner/", *SEARCHABLE),
    "client": ("proto/", "database/", "client/include/", *SEARCHABLE),
    "client/include/": (),
    "client/cmake/": (),
    "client/session/": ("compiler/runtime/interface.h", "compiler/runtime/cuda/probe.h", *CPU),
    **{
        f"client/{host}/": ("client/session", "compiler/runtime/interface.h")
        for host in ("provider", "python")
    },
    **layers("client/driver", "client/report", "client/cli", base=PROGRAM),
    **{
        f"client/cli/{folder}": (*PROGRAM, "client/driver", "client/cli")
        for folder in ("db", "fleet", "run", "session")
    },
}


def project_files(folders: list[str]) -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *folders]
    listed = subprocess.check_output(command, text=True).splitlines()
    return [file for file in listed if Path(file).exists()]


def passes(*command: str) -> bool:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        print(done.stdout, end="", flush=True)
    return done.returncode == 0


def lies_in(file: str, place: str) -> bool:
    if place.endswith("/"):
        return file.startswith(place)
    return place in (file, str(Path(file).parent))


def includes_respect_layers(file: str) -> bool:
    if file.startswith("tests/"):
        return True
    folder = max((folder for folder in MAY_INCLUDE if lies_in(file, folder)), key=len, default=None)
    if folder is None:
        print(f"{file}: error: its folder has no layer; add one to MAY_INCLUDE in .ci/lint.py")
        return False
    included = re.findall(r'^#include "(.+)"', Path(file).read_text(), re.MULTILINE)
    allowed = (folder, *MAY_INCLUDE[folder])
    # Generated headers are not in the checkout. Those of proto/ would bring in protobuf or gRPC.
    own = [name for name in included if Path(name).exists() or name.startswith("proto/")]
    wrong = [name for name in own if not any(lies_in(name, place) for place in allowed)]
    for name in wrong:
        print(f"{file}: error: {folder} may not include {name}")
    return not wrong


def compiler_flags(command: str) -> tuple[str, ...]:
    """The flags of a compile command, without its files and precompiled header."""
    command = re.sub(r" -Xclang \S+| -Winvalid-pch| -o \S+| -c \S+", "", command)
    return tuple(shlex.split(command)[1:])


def tidy_commands(files: list[str]) -> list[list[str]]:
    """One command for each set of sources that are compiled alike, the largest first."""
    units: dict[tuple[str, tuple[str, ...]], list[Path]] = defaultdict(list)
    wanted = {(ROOT / file).resolve() for file in files}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        target = re.search(r" -o \S*CMakeFiles/([^/]+)\.dir", entry["command"])
        if target and source in wanted:
            units[target[1] + source.suffix, compiler_flags(entry["command"])].append(source)
    (BUILD / "lint").mkdir(exist_ok=True)
    commands = []
    by_size = sorted(units.items(), key=lambda unit: -sum(s.stat().st_size for s in unit[1]))
    for number, ((name, flags), sources) in enumerate(by_size):
        unit = BUILD / "lint" / f"{number}-{name}"
        unit.write_text("".join(f'#include "{source}"\n' for source in sources))
        commands.append(
            ["clang-tidy-19", "--quiet", "--config-file=.clang-tidy", str(unit), "--", *flags]
        )
    return commands


def python_commands(files: list[str]) -> list[list[str]]:
    sources = [file for file in files if not re.search(r"(^|/)(test_[^/]*|conftest\.py)$", file)]
    tool = [sys.executable, "-m"]
    commands = [[*tool, "ruff", "check", *files], [*tool, "ruff", "format", "--diff", *files]]
    return (commands if files else []) + ([[*tool, "mypy", *sources]] if sources else [])


def main() -> int:
    files = project_files(sys.argv[1:])
    if not files:
        print(f"lint: no files in {' '.join(sys.argv[1:])}")
        return 2
    native = [file for file in files if file.endswith((".c", ".cc", ".h"))]
    commands = [["clang-format-19", "--dry-run", "-Werror", *native]] if native else []
    commands += python_commands([file for file in files if file.endswith((".py", ".pyi"))])
    commands += tidy_commands(native)
    results = [includes_respect_layers(file) for file in native]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results += pool.map(lambda command: passes(*command), commands)
    print(f"lint: {len(files)} files, {'clean' if all(results) else 'FAILED'}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
