"""Uses an installed wheel, in a folder that has layer.onnx, its input x.npy and its output y.npy.

It tries the plug-in only with --plug-in, which needs ONNX Runtime.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import whet

feeds = {"x": np.load("x.npy")}


def check(result: object) -> None:
    np.testing.assert_allclose(np.asarray(result), np.load("y.npy"), atol=1e-5)


def command(*arguments: str) -> None:
    subprocess.run([Path(sys.prefix, "bin/whet"), *arguments], check=True)


def use_the_command() -> None:
    flags = ("layer.onnx", "--db", "records.db")
    command("tune", *flags, "--trials", "8")
    command("compile", *flags, "--require-tuned", "-o", "layer.so")
    command("run", "layer.so", "--input", "x=x.npy", "--output-dir", "out")
    check(np.load("out/y.npy"))
    check(whet.load("layer.so").run(None, feeds)[0])
    command("compile", *flags, "--target", "aarch64", "-o", "arm.a")


def use_a_session() -> None:
    session = whet.InferenceSession("layer.onnx")
    check(session.run(None, feeds)[0])
    assert session.get_providers()[0] == whet.get_ep_name()


def use_the_plug_in() -> None:
    import onnxruntime

    onnxruntime.register_execution_provider_library("whet", whet.get_library_path())
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == whet.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(devices, {})
    check(onnxruntime.InferenceSession("layer.onnx", options).run(None, feeds)[0])


assert Path(whet.__file__).is_relative_to(sys.prefix), whet.__file__
use_the_command()
use_a_session()
if "--plug-in" in sys.argv:
    use_the_plug_in()
