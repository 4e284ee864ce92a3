"""What the commands return. Field names are the JSON keys."""

from prepfold.results.accuracy import Accuracy, Forecast, LayerLoss, OutputAccuracy, TaskAgreement, Weakness
from prepfold.results.audits import (
    Assessment,
    Audit,
    CompiledLayer,
    CompilerReport,
    Finding,
    Partition,
    Partitioning,
    RuleInfo,
    TargetInfo,
    Targets,
)
from prepfold.results.base import Result
from prepfold.results.boards import Cause, Diagnosis, Packed, Settings, Unpacked
from prepfold.results.builds import Attempt, Build, Candidate, Reproducer
from prepfold.results.conversions import (
    BodyOutput,
    BoxMapping,
    Change,
    Check,
    Conversion,
    Cost,
    PassReport,
    Placement,
    Rounding,
    Skipped,
)

__all__ = [
    "Accuracy",
    "Assessment",
    "Attempt",
    "Audit",
    "BodyOutput",
    "BoxMapping",
    "Build",
    "Candidate",
    "Cause",
    "Change",
    "Check",
    "CompiledLayer",
    "CompilerReport",
    "Conversion",
    "Cost",
    "Diagnosis",
    "Finding",
    "Forecast",
    "LayerLoss",
    "OutputAccuracy",
    "Packed",
    "Partition",
    "Partitioning",
    "PassReport",
    "Placement",
    "Reproducer",
    "Result",
    "Rounding",
    "RuleInfo",
    "Settings",
    "Skipped",
    "TargetInfo",
    "Targets",
    "TaskAgreement",
    "Unpacked",
    "Weakness",
]
