"""From a script that calls `rknn.config` to the options that say the same."""

import ast
import json
from typing import Any

from prepfold.errors import InputError
from prepfold.preprocess.imported import Imported, Unfollowed, tidy
from prepfold.vendors.rknn.python_values import Script, unreadable

TOOLKIT1 = ("channel_mean_value", "reorder_channel")
_ON_PIXELS = ("mean_values", "std_values", "quant_img_RGB2BGR", "inputs_yuv_fmt", *TOOLKIT1)
_OTHERS = """
    auto_hybrid_cos_thresh auto_hybrid_euc_thresh batch_size compiler_control_file compress_weight
    compute_order custom_string disable_rules do_sparse_network dynamic_input enable_flash_attention
    epochs float_dtype memory_plan_strategy merge_dequant_layer_and_output_node mini_rknn mmse_epoch
    model_pruning op_target optimization_level output_optimize quantize_input_node quantize_weight
    quantized_algorithm quantized_dtype quantized_hybrid_level quantized_method remove_reshape
    remove_weight single_core_mode sparse_infer target_platform""".split()  # noqa: SIM905
"""The arguments of either toolkit that leave the pixels alone."""
_BESIDE_SETTINGS = ("vendor", "text", "command", "notes", "file")
"""What `settings --json` prints besides the arguments."""


def arguments(text: str) -> dict[str, Any]:
    """Those of `config` that act on pixels, with their values."""
    try:
        if text.lstrip().startswith("{"):
            return _from_json(json.loads(text))
        script = Script(text)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"It is neither Python nor JSON ({error}). Fix it.") from error
    calls = _config_calls(script)
    if not calls:
        raise InputError("It has no call of rknn.config. Name the script that builds the model.")
    first, *others = (_given(script, call) for call in calls)
    if any(other != first for other in others):
        lines = " and ".join(map(str, sorted(call.lineno for call in calls)))
        raise Unfollowed(f"The calls of config on lines {lines} treat pixels differently. Keep the one that is meant.")
    for binding in script.bindings["INPUT_FORMATS"]:
        first["input_formats"] = script.value(ast.Name("INPUT_FORMATS", lineno=binding.lineno), "INPUT_FORMATS")
    script.check_unshared()
    return first


def _from_json(fields: dict[str, Any]) -> dict[str, Any]:
    """The output of `settings --json`. Under any other key, a mean might hide."""
    given = {key: value for key, value in fields.items() if key not in (*_OTHERS, *_BESIDE_SETTINGS)}
    if unknown := [key for key in given if key not in (*_ON_PIXELS, "input_formats")]:
        raise Unfollowed(
            f"prepfold does not know {', '.join(unknown)} as arguments of rknn.config. "
            "Keep only those arguments, at the top level of the JSON, or describe the input with flags."
        )
    return given


def _config_calls(script: Script) -> list[ast.Call]:
    calls = [node for node in script.nodes if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "config"]
    followed = {call.func for call in calls}
    followed |= {node.value for node in script.nodes if isinstance(node, ast.Attribute)}  # As in `model.config.size`.
    for node in script.nodes:
        match node:
            case ast.FunctionDef("config"):
                raise unreadable(node, "it defines a `config` of its own")
            case ast.Attribute(_, "config") | ast.Call(
                ast.Name("getattr" | "setattr"), [_, ast.Constant("config"), *_]
            ):
                if node not in followed:
                    raise unreadable(node, f"`{ast.unparse(node)}` is not called directly")
    return [call for call in calls if _may_be_rknns(call)] or calls


def _may_be_rknns(call: ast.Call) -> bool:
    """Other libraries have a `config` too. Theirs is told by its keywords."""
    if "rknn" in ast.unparse(call.func).lower() or call.args or not call.keywords:
        return True
    return any(keyword.arg in (None, *_ON_PIXELS, *_OTHERS) for keyword in call.keywords)


def _given(script: Script, call: ast.Call) -> dict[str, Any]:
    if len(call.args) > 2:
        raise Unfollowed(
            f"The order of config's arguments differs by version. Give them by name on line {call.lineno}."
        )
    nodes = dict(zip(_ON_PIXELS, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg:
            nodes[keyword.arg] = keyword.value
        else:
            nodes |= script.keywords(keyword.value)
    for key, node in nodes.items():
        if key not in (*_ON_PIXELS, *_OTHERS):
            raise Unfollowed(
                f"prepfold does not know the argument {key} on line {node.lineno}. "
                "Fix its spelling, or describe the input with flags."
            )
    return {key: script.value(node, key) for key, node in nodes.items() if key in _ON_PIXELS}


def read(text: str) -> list[Imported]:
    given = arguments(text)
    if given.get("inputs_yuv_fmt"):
        raise Unfollowed("inputs_yuv_fmt adds a YUV conversion that is not documented. Describe the input with flags.")
    try:
        columns = _columns(given)
        count = max(1, *map(len, columns.values()))
        return [_imported(number, columns) for number in range(count)]
    except (AttributeError, TypeError, ValueError, LookupError) as error:
        raise InputError(
            "mean_values and std_values must hold one list of numbers for each input; channel_mean_value and "
            "reorder_channel, numbers in a string. Fix them."
        ) from error


def _columns(given: dict[str, Any]) -> dict[str, list[Any]]:
    """Each setting, input by input."""
    columns = {"mean": _lists(given.get("mean_values")), "std": _lists(given.get("std_values"))}
    if joined := _numbers(given.get("channel_mean_value")):  # The means, and then one divisor.
        if any(columns.values()):
            raise InputError("channel_mean_value excludes mean_values and std_values. Keep one of the two forms.")
        columns = {"mean": [each[:-1] for each in joined], "std": [each[-1:] for each in joined]}
    bgr = given.get("quant_img_RGB2BGR") or []
    if not isinstance(bgr, list):  # One switch for all inputs.
        bgr = [bgr] * max(1, *map(len, columns.values()))
    return columns | {
        "order": _numbers(given.get("reorder_channel")),
        "bgr": bgr,
        "format": list(given.get("input_formats") or []),
    }


def _lists(value: Any) -> list[list[float]]:
    if value is None:
        return []
    rows = list(value)
    if rows and isinstance(rows[0], int | float):
        rows = [rows]
    return [[] if row is None else tidy(row) for row in rows]


def _numbers(text: str | None) -> list[list[float]]:
    """The first toolkit's form: `0 1 2#2 1 0` for two inputs."""
    if not text:
        return []
    return [tidy(map(float, part.replace(",", " ").split())) for part in text.split("#")]


def _imported(number: int, columns: dict[str, list[Any]]) -> Imported:
    given = {key: column[number] for key, column in columns.items() if number < len(column)}
    mean, std, order = given.get("mean") or [0.0], given.get("std") or [1.0], given.get("order", [])
    said = {"divisor": 1.0, "mean": mean, "std": std, "source_layout": "nhwc", "source_dtype": "uint8"}
    if "format" in given:
        source = given["format"]
        if source is None:
            return Imported(number, {})
        if source in ("rgba", "bgra"):
            said |= {"mean": mean[:3], "std": std[:3]}
        said |= {"source_format": source, "model_color": source if source == "gray" else source[:3]}
        return Imported(number, said)
    if order == [2, 1, 0]:  # reorder_channel acts before the mean.
        said |= {"source_format": "rgb", "model_color": "bgr"}
    elif given.get("bgr"):  # quant_img_RGB2BGR acts only on calibration, so frames must be BGR.
        said |= {"source_format": "bgr", "model_color": "bgr"}
    elif order != list(range(len(order))):
        raise Unfollowed("reorder_channel neither keeps nor reverses three channels. Describe the input with flags.")
    elif max(len(mean), len(std)) == 3:
        said |= {"source_format": "rgb", "model_color": "rgb"}
    # The toolkit loads pictures as RGB, so a script speaks of the model's order, whatever the camera gives.
    return Imported(number, said, turned_by=("model_color",), assumes_order=not given.get("bgr"))
