"""A vendor's compiler and simulator, as a subprocess in the vendor's own interpreter, limited in time and memory."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prepfold.errors import InputError
from prepfold.graph import Graph
from prepfold.results import Compilation
from prepfold.vendors.base import Order, Tensors

_START_UP = 120.0
_COLOR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class Project:
    """A folder with all that the vendor's tool reads: the model, the settings and the calibration set."""

    graph: Graph
    order: Order
    tensors: Sequence[Tensors] = ()
    """What to simulate, as the calibration set holds it."""
    frames: Sequence[Tensors] = ()
    """The same as the application feeds it."""
    seconds: float | None = None
    """A limit of its own, which holds if it is the shorter."""

    @property
    def folder(self) -> Path:
        return Path(self.order.model).parent


@dataclass(frozen=True)
class Compiled:
    compilation: Compilation
    log: str
    artifact: Path | None = None
    outputs: Sequence[Tensors] = ()
    """The simulator's, for each sample, as floats in the graph's own shapes."""


@dataclass(frozen=True)
class Tool:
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
    read: Callable[[Project, str], Compiled]
    """From the log, and the files that the adapter left."""
    quick_level: str | None = None
    """Where the others take minutes: one that gives the same placement, for searching."""
    seconds: float = 600.0
    """The usual limit for one model."""


class Toolchain:
    """Starts at once, so that the vendor's slow imports overlap with whatever comes first. Use it in `with`."""

    def __init__(self, tool: Tool, python: str, seconds: float | None = None) -> None:
        self.tool, self.python, self.seconds = tool, python, seconds or tool.seconds
        self._cleanup, self._running = ExitStack(), ExitStack()

    def __enter__(self) -> "Toolchain":
        with ExitStack() as cleanup:
            self.scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="prepfold-")))
            cleanup.enter_context(self._running)
            self._start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def run(self, project: Project) -> tuple[Compiled, str | None]:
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
        return self.tool.read(project, text), _ending(status, text, seconds)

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
        if not self._is_ready and not self._answer(_START_UP):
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
