"""Trying explanations on twins, several at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from prepfold.diagnosis.fit import Outputs, Run, fit, kept
from prepfold.diagnosis.ranking import Explanation, Made
from prepfold.diagnosis.readings import Evidence
from prepfold.diagnosis.threads import in_parallel
from prepfold.diagnosis.twins import FLOAT, Twin
from prepfold.diagnosis.twists import Twist
from prepfold.errors import Refusal
from prepfold.options import Progress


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

        return [each for each in in_parallel(explained, candidates, self.progress) if each]

    def on(self, twins: Sequence[Twin], found: Sequence[Explanation]) -> list[Explanation]:
        wanted = [(each, twin) for each in found for twin in twins if twin not in each.runs]
        runs = in_parallel(lambda pair: self._run(pair[0].made, pair[1]), wanted, self.progress)
        new = dict(zip(wanted, runs, strict=True))
        return in_parallel(
            lambda each: self._explained(each.made, {twin: each.runs.get(twin) or new[each, twin] for twin in twins}),
            found,
            self.progress,
        )

    def _explained(self, made: Made, runs: dict[Twin, Run]) -> Explanation:
        return Explanation(made, runs, fit(self.evidence, list(runs.values())))

    def _run(self, made: Made, twin: Twin) -> Run:
        return kept(self.evidence, self.replay([twist for _, twist in made], twin))
