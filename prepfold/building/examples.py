"""The pictures on which the chip does worst, with the float model's answer and the chip's drawn on them."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from prepfold.conversion.meaning import FloatModel
from prepfold.io.pictures import read_picture
from prepfold.results import Example
from prepfold.tasks.base import Match, Outputs, Task

_SHOWN = 4
_LONGEST_SIDE = 480


@dataclass(frozen=True)
class Case:
    task: Task
    match: Match
    path: Path
    original: Path
    exact: Outputs
    chip: Outputs


class WorstPictures:
    def __init__(self, reference: FloatModel) -> None:
        self._reference = reference
        self._cases: list[Case] = []

    def offer(self, case: Case) -> None:
        """Of a picture and its copies, only the worst is kept."""
        cases = sorted([*self._cases, case], key=lambda each: each.match.kept - each.match.total)
        firsts = {each.original: each for each in reversed(cases)}
        self._cases = [each for each in cases if firsts[each.original] is each][:_SHOWN]

    def drawn(self) -> tuple[Example, ...]:
        return tuple(map(self._example, self._cases))

    def _example(self, case: Case) -> Example:
        source = Image.fromarray(read_picture(case.path)).convert("RGB")
        view = self._reference.view(source.size)
        (x_scale, y_scale), (left, top) = view.scale, view.offset
        mapping = (1 / x_scale, 0, -left / x_scale, 0, 1 / y_scale, -top / y_scale)
        seen = source.transform(
            view.model, Image.Transform.AFFINE, mapping, Image.Resampling.BILINEAR, fillcolor="gray"
        )
        theirs, ours = seen.copy(), seen.copy()
        return Example(
            name=case.path.name if case.path == case.original else f"an altered copy of {case.original.name}",
            output=case.task.outputs[0],
            agreement=case.match.kept / case.match.total,
            answers=(case.task.show(case.exact, theirs), case.task.show(case.chip, ours)),
            pictures=(_as_address(theirs), _as_address(ours)),
        )


def _as_address(picture: Image.Image) -> str:
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.save(stream := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
