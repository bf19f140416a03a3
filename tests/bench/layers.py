"""How fast single layers run, beside MKL and oneDNN."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tests.bench import mkl_peer, onednn_peer
from tests.bench.compare import compare, fastest
from tests.bench.kernels import Convolution, Dense, Kernel
from tests.bench.runners import Runner, peak_runner
from tests.bench.session import Session, against
from tests.cli import relative_error

TUNING_SECONDS = 5
LOWEST_TARGET = 0.95

DENSE_LAYERS = (
    *(Dense(1, 768, 768), Dense(1, 2048, 1000), Dense(1, 1009, 4093), Dense(4, 1024, 1024)),
    *(Dense(7, 768, 768), Dense(16, 384, 1536), Dense(16, 1536, 384), Dense(31, 257, 509)),
    *(Dense(49, 2048, 512), Dense(64, 256, 256), Dense(97, 384, 389), Dense(128, 768, 768)),
    *(Dense(128, 768, 3072), Dense(196, 1024, 256), Dense(251, 251, 251), Dense(384, 3072, 768)),
    *(Dense(512, 512, 512), Dense(3136, 64, 256), Dense(1021, 1019, 1013), Dense(1024, 1024, 1024)),
)


def resnet50_convolutions() -> list[Convolution]:
    layers = [Convolution(224, 3, 64, 7, 2)]
    side, channels = 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        layers += [
            Convolution(side, channels, width, 1),
            Convolution(side, width, width, 3, stride),
            Convolution(side, channels, 4 * width, 1, stride),
        ]
        side, channels = side // stride, 4 * width
        layers += [
            Convolution(side, width, channels, 1),
            Convolution(side, channels, width, 1),
            Convolution(side, width, width, 3),
        ]
    return list(dict.fromkeys(layers))


K = TypeVar("K", bound=Kernel)
# Each gives its ways to compute a kernel on a number of threads.
Peers = Mapping[str, Callable[[K, int], dict[str, Runner]]]


def measure(session: Session, kernel: K, peers: Peers[K], threads: int) -> float:
    """Prints a row, and gives Whet's speed over the fastest peer's."""
    flags = (kernel.file(session), *session.target(threads))
    records = session.records(f"{kernel.name}-{threads}", session.budget(TUNING_SECONDS), *flags)
    tuned, untuned = kernel.runner(session, *records), kernel.runner(session, *flags)
    ways, rivals = zip(*(fastest(peer(kernel, threads)) for peer in peers.values()), strict=True)
    peak = peak_runner(threads, session.avx2)

    result = compare(tuned, *rivals, untuned, peak)
    speed = min(result.ratios[: len(peers)])
    want = kernel.expected()
    error = max(relative_error(side.outputs, want) for side in (tuned, untuned, *rivals))
    session.row(
        kernel.name,
        threads,
        *(f"{seconds * 1e6:.1f}" for seconds in result.seconds[: 1 + len(peers)]),
        *result.cells(1 + result.ratios.index(speed))[2:],
        f"{speed / result.ratios[len(peers)]:.3f}",
        *result.share_of_peak(kernel.operations, peak),
        session.judge(kernel.name, error),
        "; ".join(ways),
    )
    return speed


def tabulate(
    session: Session, title: str, kernels: Sequence[K], peers: Peers[K], mean_target: float
) -> None:
    session.table(
        title,
        [
            *("layer", "threads", "Whet us", *(f"{peer} us" for peer in peers), "speed"),
            *("quartiles  ", "control (rounds)", "untuned speed", "GFLOP/s", "of peak", "error"),
            "peers' best ways",
        ],
    )
    by_name = {kernel.name: kernel for kernel in kernels}
    for threads in session.threads:
        speeds = [measure(session, by_name[n], peers, threads) for n in session.chosen(by_name)]
        if not speeds:
            return
        for label, value, target in (
            (f"mean of {len(speeds)}", statistics.geometric_mean(speeds), mean_target),
            ("lowest", min(speeds), LOWEST_TARGET),
        ):
            blanks = [""] * (1 + len(peers))
            session.row(label, threads, *blanks, f"{value:.3f}", against(value, target))


def dense(session: Session) -> None:
    """Twenty dense layers, tuned for 5 s each, against the faster of MKL and oneDNN."""
    peers = {"MKL": mkl_peer.dense_ways, "oneDNN": onednn_peer.dense_ways}
    tabulate(session, "Dense layers, as rows x terms x columns", DENSE_LAYERS, peers, 1.05)


def convolutions(session: Session) -> None:
    """ResNet-50's 23 distinct convolutions, tuned for 5 s each, against oneDNN."""
    title = "Convolutions, as side x channels - filters, k window, s stride"
    peers = {"oneDNN": onednn_peer.convolution_ways}
    tabulate(session, title, resnet50_convolutions(), peers, 1.2)
