"""What `convert` makes of each finding, read off the graph that its passes gave."""

from collections import defaultdict
from dataclasses import replace

from prepfold.results import Finding
from prepfold.targets.findings import Judged
from prepfold.targets.verdicts import STATUSES


def with_outlook(before: Judged, after: Judged) -> list[Finding]:
    """A node is cured only if the target objects to none of the nodes that come to do its work."""
    found = {node.output: each for node, each in before.node_findings().items()}
    left: defaultdict[str, list[str]] = defaultdict(list)
    for node, each in after.node_findings().items():
        # A node that stands in for several is blamed on the one that already broke that rule.
        owners = [name for name in node.origins if name in found and found[name].rule == each.rule]
        for name in owners or node.origins:
            left[name].append(each.status)
    whole = {(each.node, each.op_type, each.rule): [each.status] for each in after.model_findings()}
    return [
        *(_left_as(each, whole.get((each.node, each.op_type, each.rule), [])) for each in before.model_findings()),
        *(_left_as(each, left[name]) for name, each in found.items()),
    ]


def _left_as(finding: Finding, statuses: list[str]) -> Finding:
    return replace(finding, fixable=not statuses, after_convert=max(statuses, key=STATUSES.index, default="ok"))
