"""Work in processes of its own, a few at a time, so that a crash takes nothing else with it."""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

from prepfold.errors import PrepfoldError

Say = Callable[[str], None]
_CHILD = "import sys; sys.path[:] = sys.argv[2:]; from prepfold.building.processes import serve; serve(sys.argv[1])"
"""multiprocessing would run the caller's script again, and `-m` would import from the project's folder."""
_SHARE_OF_MEMORY = 0.8
_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True, eq=False)
class Work:
    function: Callable[[Say], Any]
    """It and its result are pickled, between these two processes only."""
    memory: float
    say: Say


@dataclass(frozen=True)
class Ending:
    work: Work
    seconds: float
    result: Any = None
    error: str | None = None


def usual_jobs() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def machine_memory() -> float:
    """What may be planned with: of the machine's, or of a container's share."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return _SHARE_OF_MEMORY * min(sizes)


def side_by_side(works: Sequence[Work], jobs: int, memory: float) -> Generator[Ending, None, None]:
    """As they end. Work that needs more than all the `memory` runs alone."""
    waiting, running = list(works), dict[Any, tuple[Work, "subprocess.Popen[bytes]", float]]()
    try:
        while waiting or running:
            for work in list(waiting):
                taken = sum(each.memory for each, _, _ in running.values())
                if not running or (len(running) < jobs and taken + work.memory <= memory):
                    waiting.remove(work)
                    channel, process = _started(work)
                    running[channel] = work, process, time.monotonic()
            for ready in wait(list(running)):
                assert isinstance(ready, Connection)
                work, process, start = running[ready]
                try:
                    kind, content = ready.recv()
                except (EOFError, OSError):
                    kind, content = "error", _death(process.wait())
                if kind == "step":
                    work.say(content)
                    continue
                process.wait()
                ready.close()
                del running[ready]
                yield Ending(work, time.monotonic() - start, **{kind: content})
    finally:
        for channel in running:
            channel.close()
        for _, process, _ in running.values():
            process.wait()


def serve(descriptor: str) -> None:
    channel = Connection(int(descriptor))
    function = channel.recv()

    def end_with_parent() -> None:
        channel.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # So that clean-up runs.
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        message = "result", function(lambda text: channel.send(("step", text)))
    except PrepfoldError as error:
        message = "error", str(error).rstrip(".")
    except MemoryError:
        message = "error", "memory ran out. Try fewer --jobs"
    except BrokenPipeError:
        return
    except Exception as error:
        traceback.print_exc()
        message = "error", f"prepfold itself failed, with {error!r}"
    channel.send(message)


def _started(work: Work) -> tuple[Connection, "subprocess.Popen[bytes]"]:
    channel, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-c", _CHILD, str(theirs.fileno()), *sys.path]
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()], start_new_session=True
        )
    channel.send(work.function)
    return channel, process


def _death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed, which may mean that memory ran out. Try fewer --jobs"
    return f"its process died of {signal.Signals(-status).name}" if status < 0 else f"its process exited with {status}"
