"""Runs models that `whet compile` made, on NumPy arrays.

model = whet.load("encoder.so")
outputs = model.run(None, {"input_ids": ids})
"""

from whet._description import Description, Dimension, TensorInfo
from whet._errors import Error, InvalidArgument
from whet._model import Binding, Model, describe, load

__all__ = [
    "Binding",
    "Description",
    "Dimension",
    "Error",
    "InvalidArgument",
    "Model",
    "TensorInfo",
    "describe",
    "load",
]
