"""Stands in for rknn-toolkit2, to fail on demand. FAKE_RKNN says how, and at which op."""

import json
import os
import pickle
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import yaml


def note(call):
    with Path(os.environ.get("FAKE_RKNN_CALLS", os.devnull)).open("a") as calls:
        print(call, file=calls)


note("import")
if os.environ.get("FAKE_RKNN") == "slow-import":
    time.sleep(100)

ERRORS = {"normal": 0.01, "kl_divergence": 0.03, "mmse": 0.008}


class RKNN:
    marked = ()

    def __init__(self, verbose=False):
        print("I rknn-toolkit2 version: 0.0")

    def config(self, mean_values=((0,),), std_values=((1,),), disable_rules=(), **others):
        self.mean, self.std = (np.reshape(each[0], (-1, 1, 1)) for each in (mean_values, std_values))
        self.disabled, self.error = disable_rules, ERRORS[others.get("quantized_algorithm", "normal")]

    def load_onnx(self, model, **pinned):
        note("compile")
        self.model = onnx.load(model)
        return 0

    def build(self, do_quantization, dataset=None):
        for name in Path(dataset).read_text().split() if do_quantization else ():
            np.load(Path(dataset).parent / name)
        fault, _, op = os.environ.get("FAKE_RKNN", "").partition(":")
        for number, node in enumerate(self.model.graph.node):
            if node.op_type == op:
                self.fail(fault)
            device = {("cpu", op): "CPU", ("garble", op): "DSP"}.get((fault, node.op_type), "NPU")
            kind, kb = ("FLOAT16", 10) if node.output[0] in self.marked else ("INT8", 7)
            print(
                f"D RKNN: [0] {number} {node.op_type} {kind} {device} (1) (1) 0/0/100 {kb} {node.op_type}:{node.name}"
            )
        return 0

    def hybrid_quantization_step1(self, dataset):
        tensors = {node.output[0]: {"dtype": "int8"} for node in self.model.graph.node}
        config = {"custom_quantize_layers": {}, "quantize_parameters": tensors}
        Path("m.quantization.cfg").write_text(yaml.safe_dump(config))
        onnx.save(self.model, "m.model")
        Path("m.data").write_bytes(pickle.dumps({**vars(self), "dataset": dataset}))
        return 0

    def hybrid_quantization_step2(self, model_input, data_input, model_quantization_cfg):
        """Any layer in fp16 halves the error, unless FAKE_RKNN says that it is `harmful`."""
        vars(self).update(pickle.loads(Path(data_input).read_bytes()))
        self.marked = yaml.safe_load(Path(model_quantization_cfg).read_text())["custom_quantize_layers"]
        self.error *= 2 if os.environ.get("FAKE_RKNN") == "harmful" else 0.5 if self.marked else 1
        return self.build(True, self.dataset)

    def fail(self, fault):
        if fault == "rule" and "fragile" not in self.disabled:
            print('  File "rknn/api/rules/conv.py", line 1, in rknn.api.rules.conv._p_fragile')
            raise IndexError("list index out of range")
        if fault == "crash":
            raise KeyError("lost")
        if fault == "module":
            raise ModuleNotFoundError("No module named 'pkg_resources'")
        if fault == "abort":
            os.abort()
        if fault == "overflow":
            print("E RKNN: [0] REGTASK: The bit width of field value exceeds the limit")
        if fault == "memory":
            np.empty(2**40, np.uint8)
        if fault == "hang":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
            with Path(os.environ["FAKE_RKNN_PIDS"]).open("a") as pids:
                pids.write(f"{os.getpid()} {os.getppid()} {child.pid} ")
            time.sleep(100)

    def export_rknn(self, path):
        self.model.doc_string = json.dumps([self.mean.tolist(), self.std.tolist()])
        fault, _, size = os.environ.get("FAKE_RKNN", "").partition(":")
        network = self.model.SerializeToString()
        whole = (b"RKNN" + struct.pack("<IQQ", 0, 6, len(network))).ljust(64, b"\0") + network
        whole += struct.pack("<Q", 2) + b"{}"
        Path(path).write_bytes(whole[: int(size)] if fault == "cut" else whole)
        return -1 if fault == "export" else 0

    def init_runtime(self):
        return -1 if os.environ.get("FAKE_RKNN") == "simulator" else 0

    def inference(self, inputs, data_format=None):
        """Every output is 1% too large as a rule, which is 40 dB. FAKE_RKNN=error:X makes that X."""
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        inputs = [each.transpose(0, 3, 1, 2) if each.ndim == 4 and not data_format else each for each in inputs]
        inputs[0] = (inputs[0] - self.mean) / self.std
        types = (onnx.helper.tensor_dtype_to_np_dtype(e.type.tensor_type.elem_type) for e in self.model.graph.input)
        feeds = {e.name: x.astype(dtype) for e, x, dtype in zip(session.get_inputs(), inputs, types, strict=False)}
        fault, _, size = os.environ.get("FAKE_RKNN", "").partition(":")
        error = {"exact": 0, "error": size}.get(fault, self.error)
        return [(1 + float(error)) * each for each in session.run(None, feeds)]

    def release(self):
        pass
