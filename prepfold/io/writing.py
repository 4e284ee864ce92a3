"""Writing files: plainly into a scratch folder, or all or nothing among the user's own."""

import json
import subprocess
import sys
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from prepfold.errors import InputError

Content = Iterable[bytes | memoryview]
Files = Mapping[Path, Content]


def write_scratch(files: Files) -> None:
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(content)


def content_of(path: Path) -> Iterator[bytes]:
    """Read only when it is written."""
    yield path.read_bytes()


def existing_folder(path: Path) -> Path:
    """The nearest one above a file."""
    return next(folder for folder in path.resolve().parents if folder.exists())


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Name a file in a writable folder with free space."
        ) from error


def replace_together(files: Files, removed: Collection[Path]) -> None:
    """Drafts the new files, moves all the old ones aside, and moves the drafts in. Any failure moves them back.

    The first file leaves first and arrives last, so it never stands beside files of the other version.
    """
    name = f".prepfold-{uuid.uuid4().hex}"
    # A rename cannot leave its file system, so a link's draft lies beside the link's target.
    drafts = {path: existing_folder(path) / name / f"{number}.new" for number, path in enumerate(files)}
    old = [path for path in (*files, *removed) if path.exists()]
    renames = [(path.resolve(), existing_folder(path) / name / f"{number}.old") for number, path in enumerate(old)]
    renames += [(drafts[path], path.resolve()) for path in reversed(drafts)]
    scratch = {existing_folder(path) / name for path in (*files, *old)}
    new_folders = {folder for path in files for folder in path.resolve().parents if not folder.exists()}
    emptied = {path.parent.absolute() for path in removed}
    plan = {"renames": renames, "scratch": list(scratch), "removed_if_empty": sorted(new_folders | emptied)[::-1]}

    # Only another process can move files back after SIGKILL. It does so after every other failure too.
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("guard.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True) as guard:

        def tell(line: str) -> None:
            print(line, file=guard.stdin, flush=True)

        tell(json.dumps(plan, default=str))
        for path, content in files.items():
            with writing(path):
                drafts[path].parent.mkdir(exist_ok=True)
                with drafts[path].open("wb") as draft:
                    draft.writelines(content)
        tell("renaming")
        with writing(next(iter(files))):
            for source, destination in renames:
                destination.parent.mkdir(parents=True, exist_ok=True)
                source.rename(destination)
        tell("done")
