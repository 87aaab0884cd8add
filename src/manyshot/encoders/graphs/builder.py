"""Writing an ONNX graph, one operator at a time."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

RUNTIME = "com.microsoft"
"""The domain of ONNX Runtime's own, fused operators."""
ABSENT = ""
"""In place of an optional input."""

_OPSETS = {"": 18, RUNTIME: 1}
_IR_VERSION = 9


class GraphBuilder:
    """A value in the graph goes by its name. Any other input to an operator is a constant."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="encoder")
        self._names = (f"value{number}" for number in count())

    def input(self, name: str, kind: DTypeLike, shape: list[int | str]) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name: str, value: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        result = next(self._names)
        self._graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def to_bytes(self) -> bytes:
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), next(self._names)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
