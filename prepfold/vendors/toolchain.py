"""A vendor's compiler and simulator, as a subprocess in the vendor's own interpreter, limited in time and memory."""

import errno
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.errors import InputError
from prepfold.graph import Graph
from prepfold.results import CompilerReport
from prepfold.vendors.base import ModelSpec, Tensors

_START_UP, _LEAST_START_UP = 120.0, 5.0
"""For importing the vendor's package: without a limit of the user's, and however short that is."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEAST_ROOM = 2**24
"""With fewer bytes free, a compiler's failure says nothing about the model."""
SIMULATING = "prepfold: simulating"
"""An adapter prints this once the model is built."""
_COLOR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class Project:
    """A folder with all that the vendor's tool reads: the model, the settings and the calibration set."""

    graph: Graph
    order: ModelSpec
    tensors: Sequence[Tensors] = ()
    """What to simulate, as the calibration set holds it."""
    frames: Sequence[Tensors] = ()
    """The same as the application feeds it."""
    seconds: float | None = None
    """A limit of its own, which holds if it is the shorter."""

    @property
    def folder(self) -> Path:
        return Path(self.order.model).parent

    @property
    def sample_files(self) -> list[tuple[str, str]]:
        """For each sample, the .npz with its inputs, and the one for the simulator's outputs."""
        return [(f"{self.folder}/in{n}.npz", f"{self.folder}/out{n}.npz") for n in range(len(self.tensors))]


@dataclass(frozen=True)
class ToolchainRun:
    compilation: CompilerReport
    log: str
    artifact: Path | None = None
    outputs: Sequence[Tensors] = ()
    """The simulator's, for each sample, as floats in the graph's own shapes."""
    is_simulators_fault: bool = False


@dataclass(frozen=True)
class Backend:
    """What prepfold knows of one vendor's compiler."""

    name: str
    package: str
    """What its interpreter can import."""
    variable: str
    """The environment variable that may name that interpreter."""
    installing: str
    """A sentence on how to get it."""
    suffix: str
    """Of the chip's own model."""
    levels: Sequence[str]
    """Of optimization."""
    adapter: Path
    """A file for `worker.py`."""
    prepare: Callable[[Project], Mapping[str, Any]]
    """Writes what else the adapter needs into the folder, and gives its job."""
    read: Callable[[Project, str], CompilerReport]
    """From the log."""
    artifact: Callable[[Project], Path]
    is_whole: Callable[[bytes], bool]
    """Compilers write a part of a model on a full disk, and report success."""
    complaint: Callable[[str], str]
    """Why it failed, from the log."""
    quick_level: str | None = None
    """Where the others take minutes: one that gives the same placement, for searching."""
    seconds: float = 600.0
    """The usual limit for one model."""


class Toolchain:
    """Starts at once, so that the vendor's slow imports overlap with whatever comes first. Use it in `with`."""

    def __init__(self, tool: Backend, python: str, seconds: float | None = None) -> None:
        self.tool, self.python, self.seconds = tool, python, seconds or tool.seconds
        self._start_up = max(seconds, _LEAST_START_UP) if seconds else _START_UP
        self._cleanup, self._running = ExitStack(), ExitStack()

    def __enter__(self) -> "Toolchain":
        with ExitStack() as cleanup:
            cleanup.enter_context(_blaming_a_full_disk())
            self.scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="prepfold-")))
            cleanup.enter_context(self._running)
            self._start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._cleanup.__exit__(*error)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def run(self, project: Project) -> tuple[ToolchainRun, str | None]:
        """Compile, and simulate any samples. Also says how the tool was stopped or died, if it did."""
        log = project.folder / "prepfold.log"
        job = {**self.tool.prepare(project), "folder": str(project.folder), "log": str(log)}
        self._await_start()
        self._jobs.sendall(json.dumps(job).encode() + b"\n")
        seconds = min(self.seconds, project.seconds or self.seconds)
        if not (status := self._answer(seconds)):
            self._running.close()
            self._start()
        text = _COLOR.sub("", log.read_text(encoding="utf-8", errors="replace")) if log.exists() else ""
        compiled = self._result(project, text, has_finished=status == "0")
        if not compiled.artifact and shutil.disk_usage(self.scratch).free < _LEAST_ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return compiled, _ending(status, text, seconds)

    def _result(self, project: Project, log: str, has_finished: bool) -> ToolchainRun:
        compilation, artifact = self.tool.read(project, log), self.tool.artifact(project)
        if artifact.exists() and not self.tool.is_whole(artifact.read_bytes()):
            said = "" if has_finished else f" ({self.tool.complaint(log)})"
            raise InputError(
                f"{self.tool.name} left an incomplete model of {artifact.stat().st_size:,} bytes{said}. "
                f"Its temporary folder is likely full. {_more_room()}"
            )
        if has_finished and artifact.exists():
            results = (np.load(file).values() for _, file in project.sample_files)
            outputs = [dict(zip(project.graph.outputs, each, strict=True)) for each in results]
            return ToolchainRun(compilation, log, artifact, outputs)
        is_simulators_fault = SIMULATING in log
        error = f"the simulator fails: {self.tool.complaint(log)}" if is_simulators_fault else self.tool.complaint(log)
        return ToolchainRun(
            replace(compilation, built=False, error=error), log, is_simulators_fault=is_simulators_fault
        )

    def _start(self) -> None:
        (self._jobs, their_jobs), (lifeline, their_lifeline) = socket.socketpair(), socket.socketpair()
        self._running.enter_context(self._jobs)
        self._running.enter_context(lifeline)
        ends = their_jobs.fileno(), their_lifeline.fileno()
        command = [self.python, Path(__file__).with_name("worker.py"), self.tool.adapter, self.scratch, *ends]
        # Tools leave their temporary files behind, and start their own programs by name.
        path = os.pathsep.join([str(Path(self.python).parent), os.environ.get("PATH", "")])
        with their_jobs, their_lifeline, (self.scratch / "start.log").open("w") as log:
            try:
                process = subprocess.Popen(
                    list(map(str, command)),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**os.environ, "TMPDIR": str(self.scratch), "PATH": path},
                    cwd=self.scratch,
                    pass_fds=ends,
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"Cannot run {self.python}: {error.strerror}. {self.tool.installing}") from error
        self._running.callback(_stop, process, lifeline)
        self._is_ready = False

    def _await_start(self) -> None:
        answer = "ready" if self._is_ready else self._answer(self._start_up)
        if answer is None:
            raise InputError(
                f"{self.python} did not load {self.tool.name} within {self._start_up:g} s. Check that it can import "
                f"{self.tool.package}, or give a longer --timeout."
            )
        if not answer:
            said = (self.scratch / "start.log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise InputError(
                f"{self.python} cannot load {self.tool.name} ({said or 'it says nothing'}). {self.tool.installing}"
            )
        self._is_ready = True

    def _answer(self, seconds: float) -> str | None:
        """Empty if the worker has died, and None if it is late."""
        self._jobs.settimeout(seconds)
        try:
            return self._jobs.recv(64).decode().strip()
        except TimeoutError:
            return None


@contextmanager
def _blaming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise InputError(f"The compiler's temporary files do not fit: {error.strerror}. {_more_room()}") from error


def _more_room() -> str:
    return f"Free some space in {tempfile.gettempdir()}, or set TMPDIR to a folder that has more."


def _stop(process: "subprocess.Popen[bytes]", lifeline: socket.socket) -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(OSError):
        lifeline.settimeout(_START_UP)
        lifeline.sendall(b".")
        lifeline.recv(1)  # Returns when the guard has gone too.
    process.wait()


def _ending(status: str | None, log: str, seconds: float) -> str | None:
    if status is None:
        return f"it did not finish within {seconds:g} s"
    if status != "0" and re.search(r"MemoryError|bad_alloc|Cannot allocate memory|Unable to allocate", log):
        return "it ran out of memory, of which it may take a third"
    return f"it died of {signal.Signals(-int(status)).name}" if status.startswith("-") else None
