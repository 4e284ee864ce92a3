"""The real program, in a process of its own."""

import os
import resource
import subprocess
import sys
from pathlib import Path

from support import ROOT


def start(*words, program=("-m", "prepfold"), limit=None, stderr=subprocess.PIPE, **environment):
    return subprocess.Popen(
        [sys.executable, *program, *map(str, words)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        text=True,
        preexec_fn=limit and (lambda: resource.setrlimit(limit[0], (limit[1],) * 2)),
    )


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def tree():
    """Every file's bytes and every folder, hidden ones too."""
    return {str(path): path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}
