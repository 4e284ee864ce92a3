"""Run by a vendor's interpreter, which need not have prepfold and may be Python 3.8: `worker.py [ADAPTER]`.

It first tells its versions, which is all that it does without an adapter.
Each job comes as a line of JSON on standard input, and is answered by its exit status on standard output. Once the
input closes, all that was started here is killed. Nothing else passes between the two, so a container can
stand in between.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import resource
import runpy
import shutil
import signal
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

SIMULATING, VERSIONS = "prepfold: simulating", "prepfold: versions "


def tell_versions(answers: int) -> None:
    """Nothing of the compiler is imported. Its files count too, since a patched one keeps its number."""
    from importlib import metadata, util

    package, *distributions = json.loads(Path(__file__).with_name("packages.json").read_text())
    versions, spec = {}, util.find_spec(package)
    for name in distributions:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    if spec:
        folders = spec.submodule_search_locations
        files = [path for each in folders for path in Path(each).rglob("*.py")] if folders else [Path(str(spec.origin))]
        versions["files"] = hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(files))).hexdigest()[:12]
    os.write(answers, f"{VERSIONS}{json.dumps(versions)}\n".encode())


def work(adapter: dict[str, Any], job: dict[str, Any]) -> None:
    import numpy as np

    # A compiler may loop, and take memory until the machine has none.
    share = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3
    allowance = min(each for each in (share, *resource.getrlimit(resource.RLIMIT_DATA)) if each >= 0)
    resource.setrlimit(resource.RLIMIT_DATA, (allowance, allowance))
    os.chdir(job["folder"])
    with Path(job["log"]).open("w") as log:
        for stream in (1, 2):  # Native code writes there too.
            os.dup2(log.fileno(), stream)
    built = adapter["build"](job)
    if job["samples"]:
        os.chdir(job["folder"])
        print(SIMULATING, flush=True)
        simulate = adapter["simulator"](job, built)
        for sample, result in job["samples"]:
            np.savez(result, *simulate(list(np.load(sample).values())))


def serve(adapter_file: str, jobs: int, answers: int) -> None:
    adapter = runpy.run_path(adapter_file)
    os.write(answers, b"ready\n")
    for line in os.fdopen(jobs):
        # A compiler takes seconds to import, keeps global state, and may abort: so a fork for each job.
        child = os.fork()
        if not child:
            exit_after(work, adapter, json.loads(line))
        status = os.waitpid(child, 0)[1]
        os.write(answers, b"%d\n" % (-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)))


def exit_after(function: Any, *arguments: Any) -> NoReturn:
    status = 1
    try:
        function(*arguments)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def main(adapter_file: str) -> None:
    """This process only passes jobs on, since prepfold may be killed outright and native code hears nothing."""
    answers, (reading, writing) = os.dup(1), os.pipe()
    os.dup2(2, 1)
    server = os.fork()
    if not server:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.close(writing)
        exit_after(serve, adapter_file, reading, answers)
    os.setpgid(server, server)
    signal.signal(signal.SIGCHLD, lambda number, frame: sys.exit(1))
    try:
        tell_versions(answers)
        for line in sys.stdin:
            if line == "stop\n":
                return
            os.write(writing, line.encode())
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server, signal.SIGKILL)
    os.wait()
    shutil.rmtree(Path(__file__).parent, ignore_errors=True)  # prepfold is gone, and has left its temporary folder.


if __name__ == "__main__":
    if sys.argv[1:]:
        main(sys.argv[1])
    else:
        tell_versions(1)
