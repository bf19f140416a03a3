"""The parts that the wheel has, and the light package lacks."""

import os

from whet._errors import Error

# Not resolved: in a build folder the sources are links, and these parts lie beside the links.
FOLDER = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120 - pathlib is slow to load.
PROGRAM = f"{FOLDER}/bin/whet"
EXTENSION = f"{FOLDER}/_native.abi3.so"


def require(user: str, *parts: str) -> None:
    for part in parts:
        if not os.access(part, os.F_OK):
            raise Error(
                f"{user} needs Whet's compiler, and {part} is missing: this is the light package, "
                "which only runs compiled models with whet.load. Install Whet's wheel in its place"
            )
