"""How a toolchain is started: by an interpreter, in a Docker image, or by any command that ends in an interpreter."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from prepfold.errors import InputError
from prepfold.vendors.backend import Backend

VARIABLE = "PREPFOLD_TOOLCHAIN"
SCRATCH = "{scratch}"
"""In a command, stands for the one folder that the toolchain must see, under the same path."""


@dataclass(frozen=True)
class Launcher:
    name: str
    words: tuple[str, ...]

    @staticmethod
    def of(backend: Backend, given: str | None) -> "Launcher":
        """By default the one that the environment names, or else this interpreter."""
        given = given or os.environ.get(backend.variable) or os.environ.get(VARIABLE)
        if not given:
            if not find_spec(backend.package):
                raise InputError(f"This needs {backend.name}. {backend.installing} Or name it in {backend.variable}.")
            given = sys.executable
        if given.startswith("docker:"):
            return Launcher(given, _in_docker(given.removeprefix("docker:").removeprefix("//")))
        path = Path(given).expanduser()
        if path.is_dir():
            raise InputError(f"{given} is a folder. Name the interpreter in it, such as {path / 'bin' / 'python'}.")
        try:
            program, *arguments = [given] if path.exists() else shlex.split(given)
        except ValueError as error:
            raise InputError(f"--toolchain {given!r} is no interpreter and no command: {error}.") from error
        # A virtual environment's python is a link, which must not be followed.
        return Launcher(given, (str(Path(shutil.which(program) or program).expanduser().absolute()), *arguments))

    @staticmethod
    def is_named(backend: Backend) -> bool:
        return bool(os.environ.get(backend.variable) or os.environ.get(VARIABLE))

    def command(self, scratch: Path) -> list[str]:
        return [word.replace(SCRATCH, str(scratch)) for word in self.words]

    def environment(self, scratch: Path) -> dict[str, str]:
        """Tools leave their temporary files behind, and start their own programs by name."""
        path = os.pathsep.join([str(Path(self.words[0]).parent), os.environ.get("PATH", "")])
        return {**os.environ, "TMPDIR": str(scratch), "PATH": path}


def _in_docker(image: str) -> tuple[str, ...]:
    docker = shutil.which("docker")
    if docker is None or not image or image.startswith("-"):
        raise InputError("--toolchain docker:IMAGE needs the name of an image, and `docker` on the PATH.")
    isolation = ("--network", "none", "--user", f"{os.getuid()}:{os.getgid()}")
    folder = ("--volume", f"{SCRATCH}:{SCRATCH}", "--workdir", SCRATCH)
    variables = ("--env", f"TMPDIR={SCRATCH}", "--env", f"HOME={SCRATCH}", "--env", "ORT_DISABLE_TELEMETRY")
    return docker, "run", "--rm", "--interactive", *isolation, *folder, *variables, image, "python3"
