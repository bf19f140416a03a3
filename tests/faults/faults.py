"""The faults. Each returns when the workers that it hit are at work again."""

import contextlib
import os
import resource
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

from tests.faults import disk
from tests.faults.fleet import WORKERS, Fleet
from tests.faults.jobs import Jobs
from tests.faults.network import Proxy


@dataclass
class Scene:
    fleet: Fleet
    jobs: Jobs
    proxy: Proxy
    random: Random

    def await_work(self) -> None:
        self.fleet.await_work_of(*self.fleet.workers.values())


def kill_daemon(scene: Scene) -> None:
    scene.fleet.kill(scene.fleet.daemon)
    scene.fleet.start_daemon()
    scene.await_work()


def drain_daemon(scene: Scene) -> None:
    scene.fleet.terminate(scene.fleet.daemon)
    scene.fleet.start_daemon()
    scene.await_work()


def kill_worker(scene: Scene) -> None:
    fleet, number = scene.fleet, scene.random.randrange(WORKERS)
    fleet.kill(fleet.workers[number])
    fleet.start_worker(number)
    fleet.await_work_of(fleet.workers[number])


def kill_child(scene: Scene) -> None:
    worker = scene.fleet.workers[scene.random.randrange(WORKERS)]

    def killed_one() -> bool:
        for child in worker.children():
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
                return True
        return False

    scene.fleet.wait_for(killed_one, "a measuring child")
    # The first may have been on its way. A batch that is killed twice may be blamed for it.
    scene.fleet.await_work_of(worker, batches=2)


def outlast_lease(scene: Scene) -> None:
    """Stops a worker that holds a lease, and resumes it once the lease has expired."""
    fleet = scene.fleet
    worker = fleet.workers[scene.random.randrange(WORKERS)]

    def stopped_with_lease() -> bool:
        worker.send(signal.SIGSTOP)
        if "job" in fleet.status_of(worker):
            return True
        worker.send(signal.SIGCONT)
        return False

    fleet.wait_for(stopped_with_lease, "a lease")
    fleet.wait_for(lambda: not fleet.status_of(worker), "the lease to expire")
    worker.send(signal.SIGCONT)
    fleet.await_work_of(worker)


def cut_connections(scene: Scene) -> None:
    with scene.proxy.failing():
        time.sleep(scene.random.uniform(0, 0.5))
    scene.await_work()


def _expect_pause(scene: Scene, squeeze: Callable[[], object]) -> None:
    """Calls `squeeze` until the daemon has paused. Lookups must then go on."""

    def paused() -> bool:
        squeeze()
        return "disk is full" in scene.fleet.ask("status").get("paused", "")

    scene.fleet.wait_for(paused, "tuning to pause")
    scene.fleet.ask("lookup", scene.jobs.standing_model, "--require-tuned")


def limit_file_size(scene: Scene) -> None:
    """To the daemon this is a full disk, and it needs no privilege."""
    pid = scene.fleet.daemon.pid
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    _expect_pause(scene, lambda: resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, usual[1])))
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
    scene.await_work()


@contextlib.contextmanager
def _full_disk(scene: Scene) -> Iterator[None]:
    # A write-ahead log that has grown is written over, and needs no new room for a long while. So
    # the disk mostly fills after a restart, which starts a new log.
    if scene.random.random() < 0.8:
        drain_daemon(scene)
    folder = scene.fleet.database.parent
    _expect_pause(scene, lambda: disk.fill(folder))
    yield
    disk.empty(folder)
    scene.await_work()


def fill_disk(scene: Scene) -> None:
    with _full_disk(scene):
        time.sleep(scene.random.uniform(0, 1))


def kill_daemon_on_full_disk(scene: Scene) -> None:
    with _full_disk(scene):
        scene.fleet.kill(scene.fleet.daemon)
        scene.fleet.start_daemon()
        _expect_pause(scene, lambda: disk.fill(scene.fleet.database.parent))


Fault = Callable[[Scene], None]
ANYWHERE: list[Fault] = [
    kill_daemon,
    drain_daemon,
    kill_worker,
    kill_child,
    outlast_lease,
    cut_connections,
    limit_file_size,
]
ON_A_SMALL_DISK: list[Fault] = [fill_disk, kill_daemon_on_full_disk]
