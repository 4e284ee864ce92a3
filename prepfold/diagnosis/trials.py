"""Trying explanations on twins, several at once."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from prepfold.diagnosis.fit import Outputs, Run, fit, kept
from prepfold.diagnosis.ranking import Explanation, Made
from prepfold.diagnosis.readings import Evidence
from prepfold.diagnosis.twins import FLOAT, Twin
from prepfold.diagnosis.twists import Twist
from prepfold.errors import Refusal
from prepfold.options import Progress

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 8


@dataclass(frozen=True)
class Trials:
    evidence: Sequence[Evidence]
    replay: Callable[[Sequence[Twist], Twin], Outputs]
    progress: Progress = iter

    def in_float(self, candidates: Sequence[Made]) -> list[Explanation]:
        """Those that can be made at all."""

        def explained(made: Made) -> Explanation | None:
            try:
                return self._explained(made, {FLOAT: self._run(made, FLOAT)})
            except Refusal:
                return None

        return [each for each in self._each(explained, candidates) if each]

    def on(self, twins: Sequence[Twin], found: Sequence[Explanation]) -> list[Explanation]:
        wanted = [(each, twin) for each in found for twin in twins if twin not in each.runs]
        new = dict(zip(wanted, self._each(lambda pair: self._run(pair[0].made, pair[1]), wanted), strict=True))
        return self._each(
            lambda each: self._explained(each.made, {twin: each.runs.get(twin) or new[each, twin] for twin in twins}),
            found,
        )

    def _explained(self, made: Made, runs: dict[Twin, Run]) -> Explanation:
        return Explanation(made, runs, fit(self.evidence, list(runs.values())))

    def _run(self, made: Made, twin: Twin) -> Run:
        return kept(self.evidence, self.replay([twist for _, twist in made], twin))

    def _each(self, work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            return [future.result() for future in self.progress([pool.submit(work, item) for item in items])]
        finally:
            pool.shutdown(cancel_futures=True)
