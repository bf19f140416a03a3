import numpy as np
import pytest

from tests.graphs import Graph, dense_layer


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path):
    """Keeps the tests away from the developer's own records, daemon and workers."""
    for variable in ("WHET_DB", "WHET_SERVER", "WHET_CA", "WHET_TOKEN", "WHET_TOKEN_FILE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("WHET_CORE_CLAIMS", str(tmp_path / "cores"))
    monkeypatch.setenv("WHET_SYSFS", str(tmp_path / "sys"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def network(tmp_path):
    """A stem, two identical residual blocks, an inverted bottleneck and a classifier."""
    graph = Graph(1, 3, 29, 31)
    x = graph.node("Relu", graph.conv("x", (3, 17), 5, stride=2))
    x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for _ in range(2):
        y = graph.node("Relu", graph.conv(x, (17, 17), 3))
        x = graph.node("Relu", graph.node("Add", graph.conv(y, (17, 17), 1), x))
    limits = [graph.constant(np.array(limit, np.float32)) for limit in (0, 6)]
    x = graph.node("Clip", graph.conv(x, (17, 17), 3, stride=2, group=17), *limits)
    x = graph.node("Flatten", graph.node("GlobalAveragePool", graph.conv(x, (17, 33), 1)))
    graph.node("Gemm", x, graph.weights((10, 33), 33), graph.weights([10]), transB=1)
    return graph.save(tmp_path / "network.onnx")


@pytest.fixture
def layer(tmp_path):
    return dense_layer(tmp_path / "layer.onnx", 23, 131, 77)
