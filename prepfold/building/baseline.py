"""Holding a build against the JSON report of an earlier one."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prepfold.errors import InputError
from prepfold.io.reading import PathLike, read_text
from prepfold.results import Build

_AGREEMENT_NOISE, _NOISE_DB, _COST_NOISE = 0.02, 3.0, 1.02


@dataclass(frozen=True)
class Baseline:
    """The figures of a build that must not get worse."""

    target: str
    agreements: Mapping[str, float]
    """By output, or by output and metric for labels."""
    decibels: Mapping[str, float]
    """Used only where there are no agreements, as in the reports of prepfold 0.1."""
    cpu_layers: int | None
    estimates: Mapping[str, float]

    @staticmethod
    def read(path: PathLike, target: str, name: str) -> "Baseline | None":
        """Of a project's report, the build of that name. There is none if the model is new, or did not compile then."""
        try:
            report = json.loads(read_text(path))
            if "builds" in report:
                same = (each for each in report["builds"] if (each["name"], each["target"]) == (name, target))
                if not (report := next((each for each in same if each.get("accuracy")), None)):
                    return None
            baseline = Baseline.of(report)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is no report of a compiled model. Write one with `--report FILE.json`."
            ) from error
        if baseline.target != target:
            raise InputError(
                f"{path} is for {baseline.target}, and this build for {target}. Give this chip's baseline."
            )
        return baseline

    @staticmethod
    def of(report: Mapping[str, Any]) -> "Baseline":
        [target], agreements = report["targets"], {}
        for each in (report.get("verdict") or {}).get("outputs", ()):
            agreements[f"the agreement of {each['name']!r}"] = float(each["value"] or 0)
            for score in each.get("labels", ()):
                if score["metric"] == "CER":
                    agreements[f"the share of characters read by {each['name']!r}"] = 1 - float(score["chip"])
                else:
                    agreements[f"the {score['metric']} of {each['name']!r}"] = float(score["chip"])
        figures = (each for each in report["accuracy"]["outputs"] if each["snr_db"] is not None)
        return Baseline(
            target["name"],
            agreements,
            {each["name"]: float(each["snr_db"]) for each in figures},
            None if report["cpu_layers"] is None else len(report["cpu_layers"]),
            {key: float(value) for key, value in target["compiler"]["estimates"].items()},
        )

    def regressions(self, build: Build) -> Iterator[str]:
        new = Baseline.of(build.to_json())
        for name, old in self.agreements.items():
            if new.agreements.get(name, old) < old - _AGREEMENT_NOISE:
                yield f"{name} fell from {old:.1%} to {new.agreements[name]:.1%}"
        if self.agreements and self.agreements.keys().isdisjoint(new.agreements):
            yield "it has none of that model's outputs"
        for name, old in self.decibels.items():
            if not self.agreements and new.decibels.get(name, old) < old - _NOISE_DB:
                yield f"{name!r} fell from {old:.1f} to {new.decibels[name]:.1f} dB"
        if self.cpu_layers is not None and new.cpu_layers is None:
            yield "its placement is unknown"
        elif self.cpu_layers is not None and (new.cpu_layers or 0) > self.cpu_layers:
            yield f"its layers on the CPU grew from {self.cpu_layers} to {new.cpu_layers}"
        for key, old in self.estimates.items():
            if new.estimates.get(key, old) > _COST_NOISE * old:
                yield f"the compiler's estimate of {key} grew from {old:,.0f} to {new.estimates[key]:,.0f}"
