"""Run by the toolkit's interpreter: quantize each model in the current folder, and simulate it on sample.npy."""

import sys
from pathlib import Path

import numpy as np
from rknn.api import RKNN

Path("dataset.txt").write_text("sample.npy\n")
for path in sorted(Path().glob("*.model.onnx")):
    toolkit = RKNN()
    toolkit.config(target_platform=sys.argv[1])
    assert not toolkit.load_onnx(str(path))
    assert not toolkit.build(do_quantization=True, dataset="dataset.txt")
    assert not toolkit.init_runtime()
    np.save(path.name.replace(".model.onnx", ".npy"), toolkit.inference([np.load("sample.npy")], data_format="nchw")[0])
