"""What audit and convert both say about a target: the partitions, and the real compiler's word if it is asked."""

from prepfold.conversion.advice import with_advice
from prepfold.conversion.overruling import overruled
from prepfold.graph import Graph
from prepfold.options.request import Request
from prepfold.results import Assessment, CompilerReport, Finding
from prepfold.targets.findings import Judged, passes, with_accepted
from prepfold.targets.partitions import partition


def assess(
    request: Request,
    before: Judged,
    after: Judged,
    findings: list[Finding],
    compilation: CompilerReport | None,
    about: Graph,
) -> tuple[Assessment, tuple[Finding, ...]]:
    """Returns the findings too, as the compiler has left them and with the accepted ones marked."""
    target = after.target
    found = overruled(target, compilation, findings) if compilation else findings
    marked = with_accepted(with_advice(found, about, bool(request.cut)), request.accept)
    assessment = Assessment(
        name=target.name,
        title=target.title,
        precision=target.precision,
        passed=passes(marked, request.fail_on or "cpu"),
        before=partition(before),
        after=partition(after),
        compiler=compilation,
    )
    return assessment, marked
