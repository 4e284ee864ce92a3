"""Rockchip's RKNN."""

from pathlib import Path

from prepfold.vendors.base import CalibrationFormat, FileFormat, PythonRuntime, Vendor
from prepfold.vendors.rknn import pass_through, script_reader, settings
from prepfold.vendors.rknn.backend import BACKEND
from prepfold.vendors.spec import ModelSpec
from prepfold.vendors.stages import standardized

_FIXES = {
    "channel-swap": "Feed the channels in the other order. RKNN swaps none for you, not even with quant_img_RGB2BGR.",
    "int8-wrap": "With pass_through = 0 feed uint8 and say RKNN_TENSOR_UINT8; with 1, feed `prepfold pack --native`.",
    "normalized-twice": "mean_values and std_values in rknn.config already normalize: feed plain 0..255 pixels.",
    "not-normalized": "Set mean_values and std_values in rknn.config. pass_through = 1 skips them.",
    "std-multiplied": "std_values divide: give the std itself, not its reciprocal.",
    "layout": "Feed NHWC and set fmt to RKNN_TENSOR_NHWC, although the ONNX input is NCHW.",
    "row-stride": "With pass_through = 1, query RKNN_QUERY_NATIVE_INPUT_ATTR, allocate size_with_stride and pad each "
    "row to w_stride (`prepfold pack --native`). With 0, feed dense rows.",
    "blocked-output": "Use rknn_outputs_get, or reorder the native NC1HWC2 or NHWC output; `prepfold unpack` does.",
    "not-dequantized": "Set want_float = 1, or apply (q - zp) * scale.",
}


def _runner_constants(spec: ModelSpec) -> dict[str, object]:
    return {
        "MODEL": settings.artifact_name(spec),
        "BUILD_SCRIPT": Path(str(spec.file)).name,
        "BUILD_SOURCES": [spec.model_from_file, f"{spec.model_from_file}.data", spec.calibration],
    }


VENDORS = [
    Vendor(
        "rknn",
        ".rknn.py",
        settings.write,
        standardized,
        file_format=FileFormat("RKNN script", r"\.config\s*\(|target_platform", script_reader.read, settings.check),
        assumed_chip=settings.assumed_chip,
        builds_model=True,
        frame_notes=pass_through.frame_notes,
        calibration=lambda chip: CalibrationFormat(documented=True, normalized_by_tool=True, holds_codes=True),
        native_buffer=pass_through.native_buffer,
        native_stride=lambda width, chip: pass_through.row_pixels(width, chip.lanes),
        python_runtime=PythonRuntime(Path(__file__).with_name("board.py"), _runner_constants),
        c_runtime=lambda chip: Path(__file__).parent,
        fixes=_FIXES,
        model_suffix=".rknn",
        backend=lambda chip: BACKEND,
        takes_wide=True,
        takes_ranges=True,
        takes_sizes=True,
        widening_calibrators=(settings.AUTO_HYBRID,),
    )
]
