"""Injects faults into a daemon and its workers as they tune, and checks that nothing was lost.

The seed fixes the faults, their order, their victims and the pauses between them. What a process is
doing at that moment is up to the machine.
"""

import argparse
import contextlib
import time
from collections import Counter
from random import Random

from tests.faults import disk
from tests.faults.audit import finish_and_audit
from tests.faults.faults import ANYWHERE, ON_A_SMALL_DISK, Fault, Scene
from tests.faults.fleet import Fleet
from tests.faults.jobs import Jobs
from tests.faults.network import Proxy
from tests.faults.scratch import scratch_folder


def draw(kinds: list[Fault], count: int, random: Random) -> list[Fault]:
    """No kind comes again before all have come."""
    drawn: list[Fault] = []
    while len(drawn) < count:
        drawn += random.sample(kinds, len(kinds))
    return drawn[:count]


def inject(faults: list[Fault], scene: Scene) -> None:
    start = time.monotonic()
    for number, fault in enumerate(faults, 1):
        scene.jobs.top_up()
        time.sleep(scene.random.uniform(0, 0.3))
        print(f"{time.monotonic() - start:6.1f} s {number:4} {fault.__name__}", flush=True)
        fault(scene)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, help="how many (default: each kind once)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    can_mount = disk.enter_own_mounts()
    if not can_mount:
        print("No mount namespace is allowed here, so only a size limit stands for a full disk.")
    kinds = ANYWHERE + ON_A_SMALL_DISK if can_mount else ANYWHERE
    random = Random(arguments.seed)
    faults = draw(kinds, arguments.faults or len(kinds), random)

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        if can_mount:
            stack.enter_context(disk.small_disk(folder / "disk"))
        proxy = Proxy()
        fleet = stack.enter_context(Fleet(folder, proxy))
        fleet.start()
        scene = Scene(fleet, Jobs(fleet), proxy, random)
        scene.await_work()
        inject(faults, scene)
        findings = finish_and_audit(fleet, scene.jobs)
    counts = sorted(Counter(fault.__name__ for fault in faults).items())
    print(f"{len(faults)} faults: {', '.join(f'{count} {name}' for name, count in counts)}.")
    print(findings)


if __name__ == "__main__":
    main()
