"""The dashboard and `whet report`, in headless Chromium."""

import contextlib
import os
import platform
import re
import shutil

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cli import attempt, background, reserved_address, wait_until, whet
from tests.graphs import Graph, dense_layer

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "install Debian's package chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextlib.contextmanager
def visit(browser, url, **options):
    """A page that must raise no error, load nothing from elsewhere, and grow no <img>."""
    page = browser.new_page(**options)
    faults = []
    page.on("pageerror", faults.append)
    page.on(
        "console", lambda message: "Content Security" in message.text and faults.append(message)
    )
    page.on("request", lambda request: request.url.startswith(url) or faults.append(request))
    page.goto(url)
    yield page
    assert page.locator("img").count() == 0
    page.set_viewport_size({"width": 360, "height": 700})
    wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") == 360, "a narrow fit")
    assert faults == []
    page.close()


@pytest.fixture
def daemon(tmp_path):
    """Its address, the dashboard's URL, and the process."""
    with reserved_address() as address, reserved_address() as http:
        pass
    flags = ["--db", "records.db", "--listen", address, "--http", http]
    with background(tmp_path / "serve.log", "serve", *flags) as process:
        wait_until(lambda: attempt("status", "--server", address).returncode == 0, "the daemon")
        yield address, f"http://{http}/", process


def test_the_dashboard_follows_a_job_from_queue_to_records(browser, daemon, tmp_path):
    address, url, process = daemon
    graph = Graph(23, 131)
    graph.dense(graph.dense("x", 131, 77), 77, 45)
    model = graph.save(tmp_path / f"{MARKUP}.onnx")
    with visit(browser, url) as page:
        for text in ("No jobs yet", "No workers are connected", "No records yet"):
            expect(page.get_by_text(text)).to_be_visible()

        job = whet("tune", model, "--server", address, "--time", "600s", "--detach")["job"]
        expect(page.locator(".job .name bdi")).to_have_text(model.name)
        expect(page.locator(".job .message")).to_contain_text("worker")

        with background(tmp_path / "worker.log", "worker", "--server", address):
            expect(page.locator("#worker-list tbody tr")).to_have_count(1)
            curve = page.locator(".curve .best")
            expect(curve).not_to_have_attribute("d", curve.get_attribute("d"))
            whet("job", "cancel", job, "--server", address)
        expect(page.locator(".job .state")).to_have_text(re.compile("cancelled|done"))

        search = page.get_by_label("Search records")
        search.fill("dense 23x77x45")
        expect(page.locator(".record")).to_have_count(1)
        page.locator(".record summary").click()
        expect(page.locator(".record .loops")).to_contain_text("for k0 in 0..")
        expect(page.locator(".record .loops")).to_contain_text("packed ahead from w0: f32[77, 45]")
        search.fill(MARKUP)
        expect(page.locator("#no-records")).to_have_text(f"No record matches “{MARKUP}”.")

        process.terminate()
        expect(page.locator("#lost")).to_contain_text("does not answer")
        expect(page.locator(".job")).to_have_count(1)


def test_the_dashboard_shows_troubles_and_any_name_as_text(browser, daemon):
    texts = dict.fromkeys(["name", "target", "machine", "message", "set_aside"], MARKUP)
    numbers = "priority trials failed_trials trial_limit points points_with_record measuring_ms job"
    job = {
        **texts,
        **dict.fromkeys(numbers.split(), 0),
        "id": 1,
        "state": "running",
        "backends": [MARKUP],
        "libraries": {"dnnl": MARKUP},
        "elapsed_ms": 30_000,
        "time_limit_ms": 60_000,
        "default_us": 4000,
        "best_us": 1000,
        "measured_us": 1100,
        "milestones": [
            {"elapsed_ms": 0, "trials": 1, "best_us": 4000},
            {"elapsed_ms": 15_000, "trials": 9, "best_us": 2000},
        ],
    }
    status = {"paused": MARKUP, "jobs": [job], "workers": [job]}
    with visit(browser, daemon[1]) as page:
        page.route("**/api/status*", lambda route: route.fulfill(json=status))
        expect(page.locator("#paused")).to_have_text(f"The daemon is paused: {MARKUP}")
        expect(page.locator("#worker-list .message")).to_have_text(MARKUP)
        expect(page.locator("#worker-list .state")).to_have_text("set aside")
        expect(page.locator(".job summary")).to_contain_text("4.00\N{MULTIPLICATION SIGN}")

        # Both axes are linear and start at zero.
        axis = page.locator(".curve line.axis").first
        left, right, zero = (float(axis.get_attribute(name)) for name in ("x1", "x2", "y1"))
        path = page.locator(".curve .best").get_attribute("d")
        corners = [float(number) for number in re.findall(r"[\d.]+", path)]
        times = [(x - left) / (right - left) for x in corners[::2]]
        heights = [(zero - y) / (zero - corners[1]) for y in corners[1::2]]
        assert times == pytest.approx([0, 0.25, 0.5], abs=0.01)
        assert heights == pytest.approx([1, 0.5, 0.25], abs=0.01)


def test_a_page_of_records_is_gathered_from_several_answers(browser, daemon):
    def answer(route):
        before = int(re.search(r"before=(\d+)", route.request.url)[1]) or 41
        count = min(int(re.search(r"count=(\d+)", route.request.url)[1]), 10)
        ids = range(before - 1, 0, -1)[:count]
        record = {"target": MARKUP, "backend": MARKUP, "sizes": MARKUP, "cost_us": 1}
        points = [{**record, "id": number, "label": f"point {number}"} for number in ids]
        route.fulfill(json={"points": points, "newest": 40, "next": ids[-1] * (ids[-1] > 1)})

    with visit(browser, daemon[1]) as page:
        page.route("**/api/records*", answer)
        page.reload()
        names = page.locator(".record bdi")
        expect(names).to_have_text([f"point {number}" for number in range(40, 15, -1)])
        page.get_by_role("button", name="Older").click()
        expect(names).to_have_text([f"point {number}" for number in range(15, 0, -1)])
        expect(page.get_by_role("button", name="Older")).to_be_disabled()
        page.get_by_role("button", name="Newer").click()
        expect(page.locator("#page")).to_have_text("1\N{EN DASH}25")


def report(browser, tmp_path, model, *flags):
    """Opens the model's report, with scripts turned off."""
    output = tmp_path / "report.html"
    whet("report", model, *flags, "-o", output)
    assert "<script" not in output.read_text(encoding="utf-8")
    return visit(browser, output.as_uri(), java_script_enabled=False)


def tile(page, name):
    return page.locator(".tile", has=page.get_by_text(name, exact=True)).locator("b")


def microseconds(text):
    number, unit = text.split()[-2:]
    return float(number) * {"ns": 1e-3, "µs": 1, "ms": 1e3, "s": 1e6}[unit]


def test_a_report_gives_the_records_times_and_estimates_the_rest(browser, layer, tmp_path):
    (tuned,) = whet("tune", layer, "--trials", 6)["workloads"]
    with report(browser, tmp_path, layer) as page:
        cells = page.locator(".workload summary .number").all_inner_texts()
        assert microseconds(cells[0]) == pytest.approx(tuned["default_us"], rel=0.01)
        assert microseconds(cells[1]) == pytest.approx(tuned["best_us"], rel=0.01)
        peak = float(re.search(r"The peak is ([\d.]+)\sGFLOP/s", page.inner_text(".prose"))[1])
        share = 100 * 2 * 23 * 131 * 77 / tuned["best_us"] / 1e3 / peak
        assert float(cells[-1].strip("%")) == pytest.approx(share, rel=0.02, abs=0.6)
        assert page.locator(".notice").count() == 0
        page.click(".workload summary")
        expect(page.locator(".workload tr.chosen").last).to_contain_text(tuned["weight_layout"])
        expect(page.locator(".workload .loops")).to_be_visible()

    graph = Graph(23, 131)
    graph.dense(graph.dense("x", 131, 77), 77, 4500)
    with report(browser, tmp_path, graph.save(tmp_path / "more.onnx")) as page:
        expect(tile(page, "Workloads tuned")).to_have_text("1 of 2")
        expect(tile(page, "Latency")).to_contain_text("≈")
        expect(page.locator(".notice")).to_contain_text("whet tune")
        expect(page.locator(".workload summary").first).to_contain_text("not tuned")


def test_a_report_sums_up_the_choices_for_the_graph(browser, tmp_path):
    graph = Graph(1, 3, 12, 12)
    stem = graph.conv("x", (3, 16), 3)
    branches = [graph.conv(stem, (16, 16), size) for size in (1, 3)]
    graph.conv(graph.node("Concat", *branches, axis=1), (32, 8), 3)
    with report(browser, tmp_path, graph.save(tmp_path / "branches.onnx")) as page:
        chosen = page.locator("section", has=page.get_by_role("heading", name="What was chosen"))
        steps = chosen.locator("tbody td:nth-child(2)").all_inner_texts()
        expect(page.locator("header p")).to_contain_text(f"{sum(map(int, steps))} steps")
        expect(chosen).to_contain_text("channels last")
        expect(chosen).to_contain_text("1 concatenation is in place")


def test_a_report_names_the_library_that_computes_a_workload(browser, layer, tmp_path):
    whet("tune", layer, "--backends", "blas", "--trials", 2)
    with report(browser, tmp_path, layer, "--backends", "blas") as page:
        workload = page.locator(".workload", has=page.locator("summary", has_text="blas"))
        workload.locator("summary").click()
        expect(workload.locator(".facts")).to_contain_text(re.compile("OpenBLAS|MKL"))
        expect(workload.locator(".loops")).to_contain_text("call blas")


def test_names_in_a_report_stay_text(browser, tmp_path):
    proto = onnx.load(dense_layer(tmp_path / "plain.onnx", MARKUP, 16, 8))
    proto.graph.node[-1].output[0] = proto.graph.output[0].name = f"</style>{MARKUP}"
    model = tmp_path / os.fsdecode(MARKUP.encode() + b"\xff\x1b.onnx")
    model.write_bytes(proto.SerializeToString())
    output = tmp_path / "report.html"
    with background(
        tmp_path / "log", "report", model, "--dim", f"{MARKUP}=1..16", "-o", output
    ) as run:
        assert run.wait() == 0
    assert MARKUP not in output.read_text(encoding="utf-8")
    with visit(browser, output.as_uri()) as page:
        expect(page.locator("h1")).to_have_text(f"{MARKUP}\ufffd\ufffd.onnx")
        expect(page.locator(".workload small")).to_contain_text(f"</style>{MARKUP}")
        sizes = page.locator("section", has_text="Latency by size").locator("td.name")
        expect(sizes).to_have_text([f"{MARKUP}={size}" for size in (1, 4, 16)])


def test_a_long_report_folds_its_tail_and_claims_no_foreign_peak(browser, tmp_path):
    graph = Graph(3, 8)
    x = "x"
    for width in range(8, 48):
        x = graph.dense(x, width, width + 1)
    model = graph.save(tmp_path / "long.onnx")
    target = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
    count = len(whet("lookup", model, "--target", target)["workloads"])
    with report(browser, tmp_path, model, "--target", target) as page:
        expect(page.locator(".prose")).to_contain_text("The peak is unknown")
        expect(tile(page, "Speedup from tuning")).to_have_text("\N{EN DASH}")
        expect(page.locator(".workload:visible")).to_have_count(20)
        page.get_by_text(f"{count - 20} more workloads").click()
        expect(page.locator(".workload:visible")).to_have_count(count)


def test_integer_products_have_a_peak_of_their_own(tmp_path):
    model = tmp_path / "bytes.whet"
    model.write_text(
        "input X: u8[8, 64] const W: i8[32, 64] "
        "output Y[m, n]: i32[8, 32] = sum(k < 64, i32(X[m, k]) * i32(W[n, k]))"
    )
    whet("report", model, "-o", "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.search(r"the peak is ([\d.]+\sGop/s).* and \1 for int8", text, re.DOTALL)


@pytest.mark.parametrize(
    ("output", "message"),
    [("layer.onnx", "the model"), ("r.db", "the database"), ("none/r.html", "cannot write")],
)
def test_a_report_replaces_no_input(layer, output, message):
    before = layer.read_bytes()
    done = attempt("report", layer, "--db", "r.db", "-o", output)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert layer.read_bytes() == before
