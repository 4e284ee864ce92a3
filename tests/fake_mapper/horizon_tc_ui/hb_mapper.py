"""FAKE_MAPPER says how it fails."""

import json
import os
import sys
from pathlib import Path

import onnx
import yaml


def main(words, standalone_mode):
    command, _, config, *kind = words
    assert (command, kind) == ("makertbin", ["--model-type", "onnx"])
    said, folder, fault = yaml.safe_load(Path(config).read_text()), Path(config).parent, os.environ.get("FAKE_MAPPER")
    own = said["model_parameters"]
    model = onnx.load(folder / own["onnx_model"])
    sizes = {each.stat().st_size for each in (folder / said["calibration_parameters"]["cal_data_dir"]).iterdir()}
    assert sizes == {4 * 3 * 16 * 16}
    print("INFO hb_mapper version 0.0\nINFO Start to quantize the model.")
    if fault == "refuse":
        print("ERROR *** ERROR-OCCUR-DURING {build} ***, error message: It will not do")
        sys.exit(1)
    print("INFO FPS=1.0, latency = 6.5 us, DDR = 10240 bytes\nINFO The main quantized node information:")
    for node in model.graph.node:
        name = node.name if len(node.name) < 30 else f"...{node.name[-26:]}"
        print(name, "CPU  --    " if node.op_type == "Tanh" else "BPU  id(0) ", node.op_type)
    model.doc_string = json.dumps(said["input_parameters"])
    stem = folder / own["working_dir"] / own["output_model_file_prefix"]
    stem.parent.mkdir()
    onnx.save(model, f"{stem}_quantized_model.onnx")
    model.doc_string = said["compiler_parameters"]["optimize_level"]
    Path(f"{stem}.bin").write_bytes(model.SerializeToString()[: 100 if fault == "cut" else None])
