"""`prepfold accuracy`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from prepfold.building.forecasting import forecast
from prepfold.building.source import NO_CALIBRATION, SourceModel, with_static_shapes
from prepfold.caching.store import Cache
from prepfold.errors import InputError
from prepfold.graph.patterns import is_quantized
from prepfold.graph.runtime import RunError
from prepfold.graph.sizes import sizes_of
from prepfold.graph.storage import ModelLike
from prepfold.inputs.opening import opened
from prepfold.io.picture_sets import PictureSet
from prepfold.io.reading import PathLike
from prepfold.options.keywords import Options, Progress
from prepfold.options.request import read_options
from prepfold.passes.user import UserPass
from prepfold.results import Forecast
from prepfold.verification.soundness import blaming_if_broken

if TYPE_CHECKING:
    from typing_extensions import Unpack


def accuracy(
    model: ModelLike,
    *,
    calibration: PathLike | Sequence[PathLike] = (),
    images: PathLike | Sequence[PathLike] = (),
    labels: PathLike | None = None,
    min_agreement: float | None = None,
    passes: Sequence[UserPass] = (),
    progress: Progress = iter,
    **options: Unpack[Options],
) -> Forecast:
    """Forecast how close the model's int8 build will be to the float one, and name the layers to blame.

    The model is converted as by `convert`. The pictures, `labels` and `min_agreement` are as for `build`,
    and so is the verdict. No vendor's tool runs.
    """
    request = read_options(options, calibration=calibration, images=images, labels=labels, min_agreement=min_agreement)
    original, request = opened(model, request, feeds_pictures=True)
    if not request.only_target:
        raise InputError("A forecast needs a chip. Add --target; `prepfold targets` lists them.")
    if request.precision not in (None, "int8"):
        raise InputError(f"A forecast is for int8. Leave out --precision {request.precision}.")
    if is_quantized(original):
        raise InputError("The model is quantized already. Give the float one, or compare the two with `verify`.")
    if sizes_of(original):
        raise InputError("A forecast is for one shape at a time. Give one --input-shape.")
    calibrating, testing = (
        PictureSet.of(each, request.is_fed) for each in (request.run.calibration, request.run.images)
    )
    if not calibrating.samples:
        raise InputError(f"{NO_CALIBRATION}.")
    request = with_static_shapes(original, request)
    with TemporaryDirectory(prefix="prepfold-") as scratch, blaming_if_broken(original):
        source = SourceModel.of(
            model, original, request, calibrating, testing, passes, progress, Path(scratch), Cache()
        )
        lowered = source.lowered()
        judge, tests = source.judge(lowered)
        try:
            result = forecast(lowered, source.pictures.calibration, tests, judge)
        except RunError as error:
            raise InputError(f"A forecast runs the model, and onnxruntime cannot: {error}.") from error
    return replace(result, warnings=(*source.notes, *lowered.warnings(), *result.warnings))
