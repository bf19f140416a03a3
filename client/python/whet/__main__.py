"""Runs a Python program whose sessions of ONNX Runtime are Whet's.

usage: python -m whet SCRIPT [ARG...]
       python -m whet -m MODULE [ARG...]
       python -m whet -c CODE [ARG...]

For the command line of the compiler, see `whet --help`.
"""

# This does without pathlib: the fewer modules it loads, the fewer of the program's own they hide.
# ruff: noqa: PTH109, PTH118, PTH120, PTH123

import builtins
import marshal
import os
import runpy
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from importlib.util import MAGIC_NUMBER
from types import ModuleType, TracebackType
from typing import Any, NoReturn

from whet._errors import Error
from whet._patch import patch_onnxruntime

_PYC_HEADER_BYTES = 16

# What `python -m` itself calls. The public functions put another __main__ back when they return,
# while threads and exit handlers may still need the program's.
_run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def _fail(message: str, status: int = 2) -> NoReturn:
    print(f"whet: {message}", file=sys.stderr)
    sys.exit(status)


def _search_first_in(folder: str, always: bool = False) -> None:
    """In place of the working directory, which `-m` put there unless -P or -I was given."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _run_script(script: str, namespace: dict[str, Any]) -> None:
    path = os.path.join(os.getcwd(), script)
    if _holds_modules(path):
        _search_first_in(path, always=True)
        _run_module_as_main("__main__", alter_argv=False)
        return
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        hint = "" if "." in script else f"; for the compiler's commands, run `whet {script}`"
        _fail(f"cannot open {path!r}: {error.strerror}{hint}")
    _search_first_in(os.path.dirname(os.path.realpath(path)))
    compiled = content.startswith(MAGIC_NUMBER)
    loader = (SourcelessFileLoader if compiled else SourceFileLoader)("__main__", path)
    namespace.update(__file__=path, __cached__=None, __loader__=loader)
    if compiled:
        exec(marshal.loads(content[_PYC_HEADER_BYTES:]), namespace)
    else:
        exec(compile(content, path, "exec"), namespace)


def _holds_modules(path: str) -> bool:
    """As a folder or a zip file does."""
    for hook in sys.path_hooks:
        try:
            hook(path)
        except ImportError:
            continue
        return True
    return False


def _run(arguments: list[str]) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    namespace = vars(main)
    namespace.update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        namespace["__annotations__"] = {}
    match arguments:
        case ["-m", module, *rest]:
            sys.argv[:] = ["-m", *rest]
            _run_module_as_main(module)
        case ["-c", code, *rest]:
            sys.argv[:] = ["-c", *rest]
            _search_first_in("")
            exec(compile(code, "<string>", "exec"), namespace)
        case _:
            sys.argv[:] = arguments
            _run_script(arguments[0], namespace)


def _hide_own_frames(traceback: TracebackType | None) -> None:
    """Has the exception that is on its way out reported from the program's first frame on."""
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, _: object) -> None:
        sys.excepthook = hook
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = report


def main(arguments: list[str]) -> None:
    usage = __doc__.partition("\n\n")[2].rstrip()
    match arguments:
        case ["-h" | "--help", *_]:
            print(__doc__, end="")
            return
        case [] | ["-m" | "-c"]:
            _fail(f"give a program to run\n{usage}")
        case [flag, *_] if flag.startswith("-") and flag not in ("-m", "-c"):
            _fail(f"unknown option {flag}; Python's own options go before `-m whet`\n{usage}")
    try:
        patch_onnxruntime()
    except Error as error:
        _fail(str(error), status=1)
    try:
        _run(arguments)
    except BaseException as error:
        _hide_own_frames(error.__traceback__)
        raise


if __name__ == "__main__":
    main(sys.argv[1:])
