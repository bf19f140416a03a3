"""How fast whole models run, beside ONNX Runtime and OpenVINO."""

import statistics

import numpy as np

from tests.bench import openvino_peer
from tests.bench.agreement import distance
from tests.bench.catalog import MODELS, Model
from tests.bench.compare import compare, fastest
from tests.bench.runners import Runner, onnxruntime_runner, peak_runner, whet_runner
from tests.bench.session import Session, against
from tests.bench.subjects import OTHER_SUBJECTS, SUBJECTS, Case, Subject, tuned_flags
from tests.cli import Arrays, peer_session, relative_error, run_peer

MEAN_TARGET, LOWEST_TARGET = 1.7, 1.1
# Of the error against the float model, over ONNX Runtime's. On one image, right ones differ by 30%.
QUANTISED_LIMIT = 1.5
HEADINGS = (
    *("model" + " " * 17, "threads", "Whet ms", "ORT ms", "OpenVINO ms", "over ORT"),
    *("over OpenVINO", "speed", "quartiles", "target" + " " * 5, "untuned speed"),
    *("control (rounds)", "GFLOP/s", "of peak", "peak GFLOP/s", "error", "peers' best ways"),
)


def onnxruntime_ways(subject: Subject, case: Case, threads: int) -> dict[str, Runner]:
    files = {"fixed shapes": case.file}
    if subject.tokens:
        # Its attention fusions look for the shape arithmetic that fixed shapes fold away.
        files["as exported"] = subject.model.file()
        files["fused"] = Model(f"{subject.model.name}_fused").file()
    return {
        way: onnxruntime_runner(peer_session(file, threads), case.inputs)
        for way, file in files.items()
    }


def error_cell(
    session: Session, subject: Subject, case: Case, results: list[Arrays], ort: Arrays
) -> str:
    """Judges the worst of the results by ONNX Runtime's."""
    if not subject.model.float_model:
        error = max(relative_error(result, ort) for result in results)
        return session.judge(case.name, error)
    # Two right quantised models differ, so each is measured against the float one.
    original = peer_session(MODELS[subject.model.float_model].file())
    images = (run_peer(original, {"x": image[np.newaxis]})["y"] for image in case.inputs["x"])
    exact = [{"y": np.concatenate(list(images))}]
    worst = max(distance([result], exact) for result in results)
    return session.judge(case.name, worst / distance([ort], exact), QUANTISED_LIMIT)


def measure(session: Session, subject: Subject, threads: int) -> float:
    """Prints a row, and gives Whet's speed over the faster peer's."""
    case = subject.case(session, session.batch)
    tuned = whet_runner(session.load(*tuned_flags(session, case, threads)), case.inputs)
    untuned = whet_runner(session.load(case.file, *session.target(threads)), case.inputs)
    ort_way, ort = fastest(onnxruntime_ways(subject, case, threads))
    openvino_way, openvino = fastest(openvino_peer.ways(case.file, case.inputs, threads))
    peak = peak_runner(threads, session.avx2)

    result = compare(tuned, ort, openvino, untuned, peak)
    speed = min(result.ratios[:2])
    *_, quartiles, control = result.cells(1 + result.ratios.index(speed))
    rate, share = result.share_of_peak(openvino_peer.count_operations(case.file), peak)
    results = [side.outputs for side in (tuned, untuned, openvino)]
    session.row(
        subject.name,
        threads,
        *(f"{seconds * 1e3:.4g}" for seconds in result.seconds[:3]),
        *(f"{ratio:.3f}" for ratio in (*result.ratios[:2], speed)),
        quartiles,
        against(speed, subject.target) if has_targets(session) else "",
        f"{speed / result.ratios[2]:.3f}",
        control,
        rate,
        "" if subject.model.float_model else share,
        f"{1e-9 * peak.operations / result.seconds[-1]:.0f}",
        error_cell(session, subject, case, results, ort.outputs),
        f"{ort_way}; {openvino_way}",
    )
    return speed


def has_targets(session: Session) -> bool:
    return session.batch == 1 and not session.avx2


def models(session: Session) -> None:
    """Ten models, tuned for 60 s each, against the faster of ONNX Runtime and OpenVINO."""
    tabulate(session, SUBJECTS, MEAN_TARGET, LOWEST_TARGET)


def others(session: Session) -> None:
    """The same for five models of other kinds, whose only target is to be faster."""
    tabulate(session, OTHER_SUBJECTS, 1, 1)


def tabulate(session: Session, offered: dict[str, Subject], mean: float, lowest: float) -> None:
    subjects = [offered[name] for name in session.chosen(offered)]
    session.table(f"Whet against the faster peer, at batch {session.batch}", HEADINGS)
    for threads in session.threads:
        speeds = [(subject, measure(session, subject, threads)) for subject in subjects]
        if floats := [speed for subject, speed in speeds if not subject.model.float_model]:
            for label, value, target in (
                (f"mean of {len(floats)} f32 rows", statistics.geometric_mean(floats), mean),
                ("lowest f32 row", min(floats), lowest),
            ):
                verdict = against(value, target) if has_targets(session) else ""
                session.row(label, threads, *[""] * 5, f"{value:.3f}", "", verdict)
    print()
    for name, origin in {s.model.name: s.model.origin() for s in subjects}.items():
        print(f"{name}: {origin}")
