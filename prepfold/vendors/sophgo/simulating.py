"""Run by the interpreter that has tpu-mlir, with its library path: `simulating.py MODEL DESCRIPTOR`.

For each line of input it answers fed.npz by given.npz. BM1684X's simulator takes 15 s for a picture of YOLOX-nano,
and the interpreter of the lowered graph 2.5. So that takes over, if both agree on the first picture. CV18xx's is quick.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

_ALIKE = 1e-3
"""Of an output's power."""


def on_chip(model: str, fed: dict[str, Any]) -> Any:
    return import_module("tpu_mlir.python.tools.model_runner").model_inference(fed, model, dump_all=False)


def interpreter(model: str) -> Any:
    if not model.endswith(".bmodel"):
        return None
    lowered = next(Path().glob("model_*_tpu.mlir"))
    pymlir = import_module("pymlir")
    pymlir.set_mem_mode("value_mem")
    module = pymlir.module()
    module.load(str(lowered))
    return module


def interpreted(module: Any, fed: dict[str, Any]) -> dict[str, Any]:
    for name in module.input_names:
        values = fed[name] if len(fed) > 1 else next(iter(fed.values()))
        feed = module.set_tensor_from_int if values.dtype == np.uint8 else module.set_tensor
        feed(name, values.astype(np.float32), values.shape)
    module.invoke(True)
    return {name: module.get_tensor(name).copy() for name in module.output_names}


def are_alike(given: dict[str, Any], other: dict[str, Any]) -> bool:
    if given.keys() != other.keys() or any(given[name].size != other[name].size for name in given):
        return False
    pairs = ((given[name].ravel().astype(float), other[name].ravel()) for name in given)
    return all(np.sum((ours - theirs) ** 2) <= _ALIKE * np.sum(ours**2) for ours, theirs in pairs)


def main(model: str, answers: int) -> None:
    first, module = None, None
    for number, _ in enumerate(sys.stdin):
        fed = dict(np.load("fed.npz"))
        if (
            number == 1
            and first
            and (module := interpreter(model))
            and not are_alike(first[1], interpreted(module, first[0]))
        ):
            module = None
        given = interpreted(module, fed) if module else on_chip(model, fed)
        first = first or (fed, given)
        print("prepfold: by the", "interpreter" if module else "chip's simulator", flush=True)
        np.savez("given.npz", list(given), *given.values())
        os.write(answers, b".")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
