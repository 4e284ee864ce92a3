"""Stands in for Horizon's converter, by its documented command and yaml, and by the form of its log."""

import json

import numpy as np
import onnx
import onnxruntime


class HB_ONNXRuntime:
    """Takes uint8 pixels in the layout that the yaml names. Every output is 1% too large, which is 40 dB."""

    def __init__(self, path):
        self.said, self.session = json.loads(onnx.load(path).doc_string), onnxruntime.InferenceSession(path)
        self.input_names, self.layout = [self.said["input_name"]], [self.said.get("input_layout_rt", "NHWC")]

    def run(self, outputs, feed):
        [(name, pixels)] = feed.items()
        assert pixels.dtype == np.uint8
        pixels = (pixels if self.layout == ["NHWC"] else pixels.transpose(0, 2, 3, 1)).astype(np.float32)
        if self.said["input_type_rt"] == "nv12":  # As YUV444, full range.
            y, u, v = np.moveaxis(pixels - np.float32([0, 128, 128]), -1, 0)
            pixels = np.stack([y + 1.402 * v, y - 0.344136 * u - 0.714136 * v, y + 1.772 * u], -1).clip(0, 255)
        elif self.said["input_type_rt"] != self.said["input_type_train"]:
            pixels = pixels[..., ::-1]
        mean, scale = (np.float32(self.said[key].split()) for key in ("mean_value", "scale_value"))
        return [
            1.01 * each for each in self.session.run(outputs, {name: ((pixels - mean) * scale).transpose(0, 3, 1, 2)})
        ]
