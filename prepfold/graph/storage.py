"""Models on disk."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from prepfold.errors import InputError
from prepfold.graph.halves import METADATA_KEY as TAIL_KEY
from prepfold.graph.ir import Array, Graph
from prepfold.graph.proto import LARGE, from_proto, to_proto
from prepfold.io.reading import PathLike, read_bytes

ModelLike = PathLike | onnx.ModelProto

INLINE_LIMIT = 2**31 - 2**26
"""Protobuf stops at 2 GiB; the margin is for the nodes."""


def load_graph(model: ModelLike) -> Graph:
    if isinstance(model, onnx.ModelProto):
        name, folder, proto = "The model", "", model
    else:
        name, folder, proto = str(model), str(Path(model).parent), _parse(Path(model))
    domains = [entry.domain for entry in proto.opset_import]
    if not proto.graph.output or not domains:
        raise InputError(f"{name} is empty, truncated or not an ONNX model. Copy or export it again.")
    if not {"", "ai.onnx"}.intersection(domains):
        raise InputError(f"{name} imports only {domains}, and no opset of ONNX's standard ops. Export it with one.")
    try:
        return from_proto(proto, folder)
    except (onnx.checker.ValidationError, OSError) as error:
        raise InputError(
            f"{name} keeps its weights as external data, which cannot be read: {str(error).rstrip('.')}. "
            "Put the data file in the model's folder, under the name that it was exported with."
        ) from error
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} or its external data is damaged or truncated ({error}). Copy or export it again."
        ) from error


def tail_path(body: PathLike) -> Path:
    return Path(body).with_suffix(".tail.onnx")


def load_tail(body: Graph, model: ModelLike, given: ModelLike | None = None) -> Graph | None:
    """The tail that goes with a model, if it is a body: the one `given`, or else the one beside its file."""
    if given is None:
        if TAIL_KEY not in body.metadata:
            return None
        if isinstance(model, onnx.ModelProto):
            raise InputError("The model was cut. Give its tail too, as `tail`.")
        if not (given := tail_path(model)).is_file():
            raise InputError(f"{model} was cut, and there is no {given}. Put its tail there, or name it with --tail.")
    tail = load_graph(given)
    if tail.inputs[: len(body.outputs)] != body.outputs:
        raise InputError(
            f"The tail takes {list(tail.inputs)}, but the body gives {list(body.outputs)}. Convert the original again."
        )
    return tail


def tail_beside(body: Graph, model: ModelLike) -> Graph | None:
    """For those who can do without it."""
    if isinstance(model, onnx.ModelProto) or not tail_path(model).is_file():
        return None
    return load_tail(body, model)


def _parse(path: Path) -> onnx.ModelProto:
    data = read_bytes(path)
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the model itself. Run `git lfs pull` to fetch it.")
    try:
        return onnx.load_model_from_string(data)
    except DecodeError as error:
        cure = "Download it again, or export the model to ONNX."
        if path.suffix != ".onnx":
            cure = "If it is a compiled model, give the ONNX file that it was built from, such as NAME.npu.onnx."
        raise InputError(f"{path} is not an ONNX model, or is truncated ({len(data):,} bytes). {cure}") from error


def model_files(graph: Graph, path: Path) -> dict[Path, Iterable[bytes | memoryview]]:
    """The contents of the model's file and, if it is too large for one, of a data file beside it."""
    if sum(value.nbytes for value in graph.constants.values() if isinstance(value, np.ndarray)) < INLINE_LIMIT:
        return {path: [to_proto(graph).SerializeToString(deterministic=True)]}
    data_path = path.with_name(f"{path.name}.data")
    chunks: list[memoryview] = []
    offset = 0

    def store(name: str, value: Array) -> onnx.TensorProto | None:
        nonlocal offset
        if value.size <= LARGE:
            return None
        stub = onnx.TensorProto(dims=value.shape, data_type=onnx.helper.np_dtype_to_tensor_dtype(value.dtype))
        stub.data_location = stub.EXTERNAL
        for key, entry in {"location": data_path.name, "offset": offset, "length": value.nbytes}.items():
            stub.external_data.add(key=key, value=str(entry))
        chunks.append(np.ascontiguousarray(value).data)
        offset += value.nbytes
        return stub

    skeleton = to_proto(graph, store).SerializeToString(deterministic=True)
    return {data_path: chunks, path: [skeleton]}
