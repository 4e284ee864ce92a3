"""Runs a QDQ model as it is written. onnxruntime's fused kernels may saturate on x86, which no other runtime would."""

from __future__ import annotations

from typing import Any

import onnxruntime


def build(job: dict[str, Any]) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(job["model"], options, providers=["CPUExecutionProvider"])


def simulator(job: dict[str, Any], session: Any) -> Any:
    return lambda inputs: session.run(None, dict(zip(job["inputs"], inputs)))  # noqa: B905
