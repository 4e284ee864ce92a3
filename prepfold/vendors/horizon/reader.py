"""From a yaml to the options that say the same."""

from typing import Any

import yaml

from prepfold.errors import InputError
from prepfold.options import values
from prepfold.preprocess.imported import Imported, SilentMisfit, Unfollowed, as_options

Entry = dict[str, str]
"""One input's fields, as text. Unset ones are left out."""

_FIELDS = (
    *("input_name", "input_shape", "input_batch", "separate_batch", "separate_name"),
    *("input_type_train", "input_layout_train", "input_type_rt", "input_layout_rt", "input_space_and_range"),
    *("norm_type", "mean_value", "scale_value", "std_value"),
)


def is_nash(march: str) -> bool:
    return march.startswith("nash")


def _document(text: str) -> Any:
    return yaml.load(text.expandtabs(2), yaml.BaseLoader)  # Every value stays text.


def parsed(text: str) -> tuple[str, list[Entry]]:
    """The march, and each input's fields."""
    try:
        document = _document(text)
        fields = {key: value for key, value in document["input_parameters"].items() if value}
        march = str((document.get("model_parameters") or {}).get("march", "")).lower()
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"It is not a Horizon yaml with input_parameters ({' '.join(str(error).split())}). Fix it."
        ) from error
    columns = {
        key: value if isinstance(value, list) else str(value).strip("; ").split(";") for key, value in fields.items()
    }
    count = len(columns.get("input_type_rt", [""]))
    if count == 1:  # With one input, a list holds its channels.
        columns = {key: [" ".join(map(str, column))] for key, column in columns.items()}
    cells = [{key: str(column[n]).strip() for key, column in columns.items() if n < len(column)} for n in range(count)]
    return march, [
        {key: cell for key, cell in entry.items() if cell.lower() not in ("", "none", "null")} for entry in cells
    ]


def march_of(text: str) -> str:
    return parsed(text)[0]


def in_force(entry: Entry, key: str, march: str) -> bool:
    """hb_mapper applies only what norm_type names; hb_compile applies whatever is set."""
    return key in entry and (is_nash(march) or key.split("_")[0] in entry.get("norm_type", key).lower())


def read(text: str) -> list[Imported]:
    march, entries = parsed(text)
    _check_fields(_document(text))
    return [
        Imported(
            entry.get("input_name", number),
            _said(entry, march),
            values.lengths("input_shape", entry["input_shape"]) if "input_shape" in entry else None,
        )
        for number, entry in enumerate(entries)
    ]


def _check_fields(document: dict[str, Any]) -> None:
    """A mean that is misspelled or misplaced must not be read as no mean."""
    for key, value in document.pop("input_parameters").items():
        if value and key not in _FIELDS:
            raise Unfollowed(
                f"prepfold does not know {key} in input_parameters. Fix its spelling, or describe the input with flags."
            )
    sections = [document, *(each for each in document.values() if isinstance(each, dict))]
    for key in _FIELDS:
        if any(section.get(key) for section in sections):
            raise InputError(f"{key} is outside input_parameters. Move it there.")


def _said(entry: Entry, march: str) -> dict[str, Any]:
    train, source = (entry.get(key, "").lower() for key in ("input_type_train", "input_type_rt"))
    if source == "featuremap":
        if not is_nash(march) and (used := [k for k in ("mean_value", "scale_value") if in_force(entry, k, march)]):
            raise Unfollowed(f"It has a {used[0]} for a featuremap, which is no image. Describe the input with flags.")
        return {}
    if train == "yuv444":
        raise Unfollowed("input_type_train is yuv444, and prepfold knows only RGB, BGR and gray models.")
    if train not in ("rgb", "bgr", "gray") or not source:
        raise InputError("input_type_rt must be set, and input_type_train must be rgb, bgr or gray. Fix them.")
    if not is_nash(march) and "norm_type" not in entry and entry.keys() & {"mean_value", "scale_value"}:
        raise SilentMisfit(
            "Without a norm_type, hb_mapper ignores mean_value and scale_value. Add one that names them."
        )
    mean, scale, std = (
        values.numbers(key, entry[key]) if in_force(entry, key, march) else default
        for key, default in (("mean_value", (0.0,)), ("scale_value", (1.0,)), ("std_value", None))
    )
    said = as_options(mean or (), scale or ()) | ({"std": std} if std else {})
    said |= {"model_color": train, "source_format": source, "source_dtype": "uint8" if source == "nv12" else "int8"}
    if "input_layout_train" in entry:
        said["model_layout"] = entry["input_layout_train"]
    said["source_layout"] = "nhwc" if is_nash(march) else entry.get("input_layout_rt", "nhwc")
    if source in ("nv12", "yuv444"):
        video = source == "nv12" and entry.get("input_space_and_range", "").lower() == "bt601_video"
        said["yuv"] = "bt601-video" if video else "bt601-full"
    return said
