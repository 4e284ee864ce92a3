"""Timing whole commands, start-up included."""

import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# A child's peak memory starts from its parent's, so the parent is a process that holds nothing.
_METER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, status)
"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float
    failed: bool

    def __str__(self) -> str:
        return "fails" if self.failed else f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def flags(options: Mapping[str, object]) -> list[str]:
    """prepfold's keywords as words of a command."""
    words = []
    for key, value in options.items():
        if value is not None:
            words += [f"--{key.replace('_', '-')}", str(value)]
    return words


def side_by_side(commands: Mapping[str, Sequence[object]], repeats: int) -> dict[str, Usage]:
    """The median of each command, whose program lies beside this python. They take turns."""
    runs = [{name: _once(command) for name, command in commands.items()} for _ in range(repeats)]
    columns = {name: list(zip(*(run[name] for run in runs), strict=True)) for name in commands}
    return {name: Usage(*map(statistics.median, (s, mb)), any(codes)) for name, (s, mb, codes) in columns.items()}


def _once(command: Sequence[object]) -> list[float]:
    program = Path(sys.executable).with_name(str(command[0]))
    if not program.exists():
        sys.exit(f"{program} is not installed. See Benchmarks in CONTRIBUTING.md.")
    words = [program, *map(str, command[1:])]
    return list(map(float, subprocess.check_output([sys.executable, "-S", "-c", _METER, *words]).split()))
