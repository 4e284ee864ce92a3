"""Huawei's AIPP, on Ascend chips and SS928's NNN core, and the dialect of SS928's SVP_NNN core."""

from prepfold.vendors.aipp import checks, reader, settings, svp, svp_reader
from prepfold.vendors.base import CalibrationFormat, FileFormat, Flag, Vendor

_FIXES = {
    "channel-swap": "For RGB input flip rbuv_swap_switch; for YUV input exchange rows 0 and 2 of the matrix.",
    "normalized-twice": "mean_chn, min_chn and var_reci_chn already normalize: feed plain pixels.",
    "not-normalized": "Set mean_chn, min_chn and var_reci_chn.",
    "std-multiplied": "var_reci_chn multiplies: give 1 / std.",
    "layout": "With AIPP the input is packed NHWC, although the ONNX input is NCHW.",
    "uv-swap": "Flip rbuv_swap_switch.",
    "yuv-range": "Use the matrix and input_bias_0 of the frames' range; `prepfold settings` prints the right values.",
}
_SVP_FIXES = {
    "channel-swap": "Set input_format to what you feed, and model_format to what the model was trained on.",
}
_SVP_SIGN = r"aapp_op|model_format|input_format\W+(\w+_(PLANAR|PACKAGE)|Y[UV]{2}4\d\d(SP)?)\b"
_DYNAMIC = Flag("atc_dynamic", ("batch", "image-size", "dims", "range"), "With --from: ATC's dynamic-shape option.")

VENDORS = [
    Vendor(  # First, since its files may have AIPP's sign too.
        "svp",
        ".svp.cfg",
        svp.write,
        file_format=FileFormat("SVP_NNN cfg", _SVP_SIGN, svp_reader.read, svp.check),
        calibration=lambda chip: CalibrationFormat(documented=True, as_text=True),
        fixes=_SVP_FIXES,
        model_suffix=".om",
    ),
    Vendor(
        "aipp",
        ".aipp.cfg",
        settings.write,
        settings.simulate,
        rounding=2.5,  # Half a level from rounding, up to 1.5 from the gray row's coefficients, and the rest from fp16.
        file_format=FileFormat("AIPP cfg", "aipp_op", reader.read, checks.check, [_DYNAMIC]),
        has_dynamic_stage=True,
        fixes=_FIXES,
        model_suffix=".om",
    ),
]
