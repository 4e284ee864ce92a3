"""Trying explanations on simulations, several at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from prepfold.diagnosis.faults import Fault
from prepfold.diagnosis.fit import Outputs, Run, fit, kept
from prepfold.diagnosis.ranking import Explanation, Made
from prepfold.diagnosis.readings import Evidence
from prepfold.diagnosis.simulations import FLOAT, Simulation
from prepfold.errors import Refusal
from prepfold.graph.threads import in_parallel
from prepfold.options.keywords import Progress


@dataclass(frozen=True)
class Trials:
    evidence: Sequence[Evidence]
    replay: Callable[[Sequence[Fault], Simulation], Outputs]
    progress: Progress = iter

    def in_float(self, candidates: Sequence[Made]) -> list[Explanation]:
        """Those that can be made at all."""

        def explained(made: Made) -> Explanation | None:
            try:
                return self._explained(made, {FLOAT: self._run(made, FLOAT)})
            except Refusal:
                return None

        return [each for each in in_parallel(explained, candidates, self.progress) if each]

    def on(self, simulations: Sequence[Simulation], found: Sequence[Explanation]) -> list[Explanation]:
        wanted = [(each, simulation) for each in found for simulation in simulations if simulation not in each.runs]
        runs = in_parallel(lambda pair: self._run(pair[0].made, pair[1]), wanted, self.progress)
        new = dict(zip(wanted, runs, strict=True))
        return in_parallel(
            lambda each: self._explained(
                each.made,
                {simulation: each.runs.get(simulation) or new[each, simulation] for simulation in simulations},
            ),
            found,
            self.progress,
        )

    def _explained(self, made: Made, runs: dict[Simulation, Run]) -> Explanation:
        return Explanation(made, runs, fit(self.evidence, list(runs.values())))

    def _run(self, made: Made, simulation: Simulation) -> Run:
        return kept(self.evidence, self.replay([fault for _, fault in made], simulation))
