"""Finding the training framework's own file, and putting what it says under the flags. Nothing here needs onnx."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from prepfold.errors import InputError, in_file
from prepfold.inputs.frameworks import ultralytics
from prepfold.inputs.frameworks.registry import FRAMEWORKS, TrainingFile
from prepfold.io.reading import read_text
from prepfold.options.request import Request
from prepfold.options.vocabulary import AUTO, override, parse_preprocessing
from prepfold.preprocess.imported import Imported, Misfit, Unfollowed
from prepfold.preprocess.resolve import image_layouts

Shape = tuple[int | str, ...]
Said = Mapping[str, Any]

_NESTING, _NESTED = "processor_config.json", "preprocessor_config.json"
_FILE_NAMES = (_NESTING, *dict.fromkeys(each.file_name for each in FRAMEWORKS.values()))


def found_for(model: Path | None, metadata: Mapping[str, str]) -> list[TrainingFile]:
    """In the model, and beside it."""
    own = _in_model(model, metadata)
    beside = _beside(model) if model else ()
    return [*own, *(file for file in beside if not (own and file.framework == own[0].framework))]


def _in_model(model: Path | None, metadata: Mapping[str, str]) -> list[TrainingFile]:
    if metadata.get("author") != "Ultralytics":
        return []
    table = {key: metadata[key] for key in ultralytics.KEYS if key in metadata}
    return [TrainingFile(str(model or "the model"), "Ultralytics", json.dumps(table), is_metadata=True)]


def _beside(model: Path) -> list[TrainingFile]:
    found = {}
    for name in _FILE_NAMES:
        path = model.parent / name
        with suppress(InputError):  # A file that nobody named must not stop a command.
            if path.is_file() and (file := TrainingFile.of(str(path), read_text(path))):
                found[name] = file
    # As in transformers 5, a processor's file counts only for its image_processor, which beats a file of its own.
    if _NESTING in found and re.search(r'"image_processor"\s*:\s*\{', found[_NESTING].text):
        found.pop(_NESTED, None)
    else:
        found.pop(_NESTING, None)
    return list(found.values())


def chosen(request: Request, model: Path | None, metadata: Mapping[str, str]) -> TrainingFile | None:
    """What `--from` means, unless that is a vendor's file."""
    path = str(request.from_file)
    if model and path != AUTO and Path(path).resolve() == model.resolve():
        if own := _in_model(model, metadata):
            return own[0]
        raise InputError(f"{model} holds no metadata of Ultralytics'. Give --from a preprocessing file.")
    if path != AUTO:
        return TrainingFile.of(path, read_text(path))
    found = found_for(model, metadata)
    if len(found) > 1:
        raise InputError(
            f"--from auto finds {' and '.join(file.title for file in found)}. "
            f"Say which is this model's: {' or '.join(f'--from {file.path}' for file in found)}."
        )
    if not found:
        names = ", ".join(_FILE_NAMES)
        raise InputError(
            f"--from auto finds no metadata of Ultralytics' in the model, and beside it none of these that describes "
            f"a picture: {names}. Name the file with --from FILE, or describe the input with flags."
        )
    return found[0]


def mention(found: list[TrainingFile]) -> tuple[str, ...]:
    if not found:
        return ()
    flags = "--from auto" if len(found) == 1 else " or ".join(f"--from {file.path}" for file in found)
    return (
        f"No preprocessing is described, but there is {' and '.join(f.title for f in found)}. Add {flags} to use it.",
    )


def under_flags(request: Request, file: TrainingFile, name: str, shape: Shape | None, is_free: bool) -> Request:
    """For one input. `is_free` if the model leaves its height and width to `shape`, which is None without a model."""
    if shape and len(shape) != 4:
        raise InputError(f"Input {name!r} is {list(shape)}, which is no image. Name the image with --input.")
    imported = file.read()
    others = {key: said for key, said in request.descriptions.items() if key not in ("", name)}
    flags = override(request.descriptions.get("", {}), request.descriptions.get(name, {}))
    with in_file(file.title):
        said = parse_preprocessing(imported.said)
        notes = [*imported.doubts, *_replaced_steps(imported, flags)]
        if "resize" in flags or flags.get("fit", "letterbox") != "letterbox":
            said.pop("anchor", None)  # It was a letterbox's.
        said = override(said, flags)
        whole = _with_size(shape or ("n", "c", "h", "w"), imported, said)
        _check_channels(imported, flags, name, whole)
        if not (is_free and "resize" not in said) and "resize" not in flags and flags.get("fit", "crop") == "crop":
            _check_size(imported, name, whole, said)
    pins = {name: tuple(map(int, whole))} if imported.size and whole != shape else {}
    if pins and shape:
        notes.append(f"{name!r} is dynamic, so it is pinned to {list(whole)}. --input-shape chooses another shape.")
    return replace(
        request,
        descriptions={**others, name: said},
        input_shape={**request.input_shape, **pins},
        training_file=None if file.is_metadata else file.path,
        notes=(*request.notes, *(f"{file.title}: {note}" for note in notes)),
    )


def _replaced_steps(imported: Imported, flags: Said) -> Iterator[str]:
    for gap in imported.gaps:
        if not (flag := next((key for key in gap.options if key in flags), None)):
            raise Unfollowed(f"prepfold cannot express {gap.step}. {gap.cure}")
        yield f"--{flag} stands in for {gap.step}."


def _layout(shape: Shape, said: Said) -> str:
    return str(said.get("model_layout", next(iter(image_layouts(shape)), "nchw")))


def _with_size(shape: Shape, imported: Imported, said: Said) -> Shape:
    """A dynamic picture gets the file's size. A dynamic batch alone stays."""
    dims = dict(zip(_layout(shape, said), shape, strict=True))
    if not imported.size or all(isinstance(dims[axis], int) for axis in "chw"):
        return shape
    own = {"n": 1, "c": 1 if said.get("model_color") == "gray" else 3, "w": imported.size[0], "h": imported.size[1]}
    return tuple(length if isinstance(length, int) else own[axis] for axis, length in dims.items())


def _check_channels(imported: Imported, flags: Said, name: str, shape: Shape) -> None:
    channels = shape[_layout(shape, flags).index("c")]
    if not isinstance(channels, int) or "preset" in flags:
        return
    for key in ("mean", "std"):
        if key not in flags and (count := len(imported.said[key])) not in (1, channels):
            raise Misfit(f"The {key} has {count} values, but {name!r} is {list(shape)}. Use this model's own file.")


def _check_size(imported: Imported, name: str, shape: Shape, said: Said) -> None:
    dims = dict(zip(_layout(shape, said), shape, strict=True))
    if imported.size and imported.size != (dims["w"], dims["h"]):
        raise Misfit(
            "It makes pictures of {}x{}, but {!r} takes {}x{}. ".format(*imported.size, name, dims["w"], dims["h"])
            + "Use this model's own file, or say how pictures get to that size with --fit or --resize."
        )
