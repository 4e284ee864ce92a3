"""Advice on what only a real compiler reports."""

import numpy as np

from models.net import Net
from prepfold.conversion.advice import with_advice
from prepfold.graph.proto import from_proto
from prepfold.targets.findings import finding
from prepfold.targets.verdicts import Source, Verdict
from prepfold.vendors.catalog import load_target


def test_a_classifiers_last_reshape_is_no_reason_to_change_the_model():
    net, weights = Net(), np.eye(8, dtype=np.float32)
    graph = from_proto(net.model(net.op("Gemm", net.op("Gemm", net.input([1, 8]), weights), weights)))
    verdict = Verdict("compiler", "cpu", "On the CPU.", Source("measured", "a compiler"))
    findings = [finding(load_target("rk3588"), node.label, "Reshape", verdict) for node in graph.nodes]
    inner, last = with_advice(findings, graph, is_cut=True)
    assert ("may stay" in inner.advice, "may stay" in last.advice) == (False, True)
