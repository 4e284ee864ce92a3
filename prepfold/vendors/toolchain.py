"""A vendor's compiler and simulator, as a subprocess that is limited in time and memory."""

import errno
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from prepfold.errors import InputError
from prepfold.io.reading import sha256_of
from prepfold.io.writing import Files, write_scratch
from prepfold.vendors.backend import Backend, Blob, CompileJob, ToolchainRun
from prepfold.vendors.launching import Launcher

_START_UP, _LEAST_START_UP = 120.0, 5.0
"""For importing the vendor's package: without a limit of the user's, and however short that is."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEAST_ROOM = 2**24
"""With fewer bytes free, a compiler's failure says nothing about the model."""
_SIMULATING, _VERSIONS = "prepfold: simulating", "prepfold: versions "
_LIBRARIES = ("numpy", "onnx", "onnxruntime")
"""Compilers calibrate with them."""
_COLOR = re.compile(r"\x1b\[[\d;]*m")
_NO_MEMORY = re.compile(r"MemoryError|bad_alloc|Cannot allocate memory|Unable to allocate")


@contextmanager
def started(
    backend: Backend, given: str | None = None, seconds: float | None = None, compiles: bool = True
) -> Iterator["Toolchain"]:
    """It starts at once, so that the vendor's slow imports overlap with whatever comes first."""
    launcher = Launcher.of(backend, given)
    try:
        with tempfile.TemporaryDirectory(prefix="prepfold-") as scratch, ExitStack() as running:
            yield Toolchain(backend, launcher, Path(scratch), running, seconds, compiles)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise InputError(f"The compiler's temporary files do not fit: {error.strerror}. {_more_room()}") from error


def chosen_toolchain(backend: Backend, candidates: Sequence[str]) -> tuple[str | None, dict[str, str]]:
    """The first that has the compiler, or else the usual one; and its versions. No compiler is loaded."""
    lacking: list[str] = []
    for given in (*candidates, None):
        if given is None and lacking and not Launcher.is_named(backend):
            break
        with started(backend, given, compiles=False) as toolchain:
            if "files" in toolchain.versions:
                return given, toolchain.versions
            lacking.append(toolchain.name)
    raise InputError(f"{' and '.join(lacking)} cannot load {backend.name}. {backend.installing}")


class Toolchain:
    def __init__(
        self,
        backend: Backend,
        launcher: Launcher,
        scratch: Path,
        running: ExitStack,
        seconds: float | None,
        compiles: bool,
    ) -> None:
        self.backend, self.name, self.scratch = backend, launcher.name, scratch
        self.was_cut_short = False
        """A compilation lacked time or memory, so another run may come out otherwise."""
        self._launcher, self._running, self._seconds = launcher, running, seconds
        self._scripts = ["worker.py", "adapter.py"] if compiles else ["worker.py"]
        self._versions: dict[str, str] | None = None
        shutil.copyfile(Path(__file__).with_name("worker.py"), scratch / "worker.py")
        shutil.copyfile(backend.adapter, scratch / "adapter.py")
        (scratch / "packages.json").write_text(json.dumps([backend.package, *backend.distributions, *_LIBRARIES]))
        self._start()

    @property
    def versions(self) -> dict[str, str]:
        while self._versions is None:
            self._hear_of_start()
        return self._versions

    def store(self, files: Files) -> tuple[Blob, ...]:
        """For any number of jobs to share. The paths are relative."""
        folder = self.new_folder()
        write_scratch({folder / path: content for path, content in files.items()})
        return tuple(Blob(str(path), sha256_of(folder / path), folder / path) for path in files)

    def run(self, job: CompileJob, work: float = 1, meanwhile: Callable[[], object] = lambda: None) -> ToolchainRun:
        """Compiles, and simulates the samples. `work` is how many plain builds that is expected to take."""
        folder = self.new_folder()
        write_scratch({folder / name: [data] for name, data in job.files.items()})
        for blob in job.calibration:
            (folder / blob.name).parent.mkdir(exist_ok=True)
            (folder / blob.name).symlink_to(blob.path)
        log, results = folder / "prepfold.log", [folder / f"result{n}.npz" for n in range(len(job.samples))]
        samples = [(sample.path, result) for sample, result in zip(job.samples, results, strict=True)]
        message = {**self.backend.arguments(job), "folder": folder, "log": log, "samples": samples}
        seconds = self._seconds or self.backend.seconds * max(work, 1)

        while not self._is_ready or self._versions is None:
            self._hear_of_start()
        self._channel.sendall(json.dumps(message, default=str).encode() + b"\n")
        meanwhile()
        status = self._answer(seconds)
        if not status:
            self._running.close()
            self._start()

        text = _COLOR.sub("", log.read_text(encoding="utf-8", errors="replace")) if log.exists() else ""
        report, artifact = self.backend.read(job, text), folder / self.backend.artifact(job.spec)
        if artifact.exists() and status in ("0", "1") and not self.backend.is_whole(artifact.read_bytes()):
            raise InputError(
                f"{self.backend.name} left an incomplete model of {artifact.stat().st_size:,} bytes ({report.error}). "
                f"Its temporary folder is likely full. {_more_room()}"
            )
        if status == "0" and artifact.exists():
            return ToolchainRun(job, replace(report, built=True, error=None), text, artifact, results)
        if shutil.disk_usage(self.scratch).free < _LEAST_ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if missing := re.search(r"ModuleNotFoundError: .*", text):
            raise InputError(f"{self._launcher.name} is incomplete ({missing[0]}). {self.backend.installing}")
        error, is_simulators_fault = _ending(status, text, seconds, report.error), _SIMULATING in text
        self.was_cut_short |= status in (None, "", f"-{signal.SIGKILL:d}") or bool(_NO_MEMORY.search(text))
        if is_simulators_fault:
            error = f"the simulator fails: {error}"
        report = replace(report, built=False, error=error)
        return ToolchainRun(job, report, text, has_timed_out=status is None, is_simulators_fault=is_simulators_fault)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def _start(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._running.enter_context(self._channel)
        scripts = (str(self.scratch / name) for name in self._scripts)
        with theirs, (self.scratch / "start.log").open("w") as log:
            try:
                process = subprocess.Popen(
                    [*self._launcher.command(self.scratch), *scripts],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=log,
                    env=self._launcher.environment(self.scratch),
                    cwd=self.scratch,
                    start_new_session=True,
                )
            except OSError as error:
                name = self._launcher.name
                raise InputError(f"Cannot run {name}: {error.strerror}. {self.backend.installing}") from error
        self._running.callback(_stop, process, self._channel)
        self._is_ready, self._versions, self._heard = False, None, b""

    def _hear_of_start(self) -> None:
        """One line. An image's entry point may print a banner first."""
        seconds, backend = max(self._seconds or _START_UP, _LEAST_START_UP), self.backend
        answer = self._answer(seconds)
        if answer is None:
            raise InputError(
                f"{self.name} did not load {backend.name} within {seconds:g} s. Check that it can import "
                f"{backend.package}, or give a longer --timeout."
            )
        if not answer:
            said = (self.scratch / "start.log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"{self.name} cannot load {backend.name} ({said or 'it is silent'}). {backend.installing}")
        if _VERSIONS in answer:
            self._versions = json.loads(answer.partition(_VERSIONS)[2])
        self._is_ready |= answer.endswith("ready")

    def _answer(self, seconds: float) -> str | None:
        """The next line that has anything on it. Empty if the worker has died, and None if it is late."""
        self._channel.settimeout(seconds)
        while b"\n" not in self._heard.lstrip():
            try:
                data = self._channel.recv(2**16)
            except TimeoutError:
                return None
            except ConnectionError:
                data = b""
            if not data:
                return ""
            self._heard += data
        line, _, self._heard = self._heard.lstrip().partition(b"\n")
        return line.decode(errors="replace")


def _stop(process: "subprocess.Popen[bytes]", channel: socket.socket) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        channel.sendall(b"stop\n")
        process.wait(_LEAST_START_UP)
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _ending(status: str | None, log: str, seconds: float, said: str | None) -> str | None:
    """What the compiler `said`, or how it was stopped."""
    if status is None:
        return f"it did not finish within {seconds:g} s"
    if _NO_MEMORY.search(log):
        return "it ran out of memory, of which it may take a third"
    if status.startswith("-"):
        return f"it died of {signal.Signals(-int(status)).name} ({said})"
    return said


def _more_room() -> str:
    return f"Free some space in {tempfile.gettempdir()}, or set TMPDIR to a folder that has more."
