"""Stands in for rknn-toolkit-lite2 2.5.0, with its signatures, on what the stand-in toolkit exports."""

import json
from pathlib import Path

import numpy as np
import onnx
from rknn.api import RKNN


class RKNNLite:
    def load_rknn(self, path, key_path=None):
        if not Path(path).exists():
            return -1
        self._toolkit = RKNN()
        self._toolkit.model, self._toolkit.error = onnx.load_from_string(Path(path).read_bytes()[64:-10]), 0
        self._toolkit.mean, self._toolkit.std = map(np.array, json.loads(self._toolkit.model.doc_string))
        return 0

    def init_runtime(self, target=None, device_id=None, async_mode=False, core_mask=0):
        return 0

    def inference(self, inputs, data_type=None, data_format=None, inputs_pass_through=None, get_frame_id=False):
        """The bytes are taken to be of `data_type`. Outputs are flat, so that nothing leans on their shapes."""
        inputs = [np.frombuffer(each, data_type or "uint8").reshape(each.shape) for each in inputs]
        return [each.ravel() for each in self._toolkit.inference(inputs)]

    def release(self):
        pass
