"""`python -m benchmarks` lists the benchmarks, and `python -m benchmarks NAME ...` runs one."""

import ast
import sys
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby
from pathlib import Path

HOME = Path(__file__).parent


@dataclass(frozen=True)
class Benchmark:
    name: str
    group: str
    module: str
    summary: str


def find() -> list[Benchmark]:
    """Reads the sources, since many of them import libraries that are not installed."""
    found = []
    for entry in sorted(HOME.glob("*/[!_]*")):
        file = entry / "__main__.py" if entry.is_dir() else entry
        if file.suffix != ".py" or not file.exists():
            continue
        statements = ast.parse(file.read_bytes()).body
        if any(isinstance(each, ast.FunctionDef) and each.name == "main" for each in statements):
            module = ".".join(file.relative_to(HOME.parent).with_suffix("").parts)
            found.append(Benchmark(entry.stem, entry.parent.name, module, _summary(file)))
    return found


def _summary(file: Path) -> str:
    return (ast.get_docstring(ast.parse(file.read_bytes())) or "").partition("\n")[0]


def show(benchmarks: list[Benchmark]) -> None:
    print("Run one with `python -m benchmarks NAME ...`. After a name, --help gives its arguments.")
    width = max(len(each.name) for each in benchmarks)
    for group, members in groupby(benchmarks, lambda each: each.group):
        print(f"\n{_summary(HOME / group / '__init__.py')}")
        for each in members:
            print(f"  {each.name:{width}}  {each.summary}")


def run(benchmark: Benchmark, arguments: list[str]) -> None:
    try:
        module = import_module(benchmark.module)
    except ModuleNotFoundError as error:
        sys.exit(f"{benchmark.name} needs {error.name}, which is not installed. See Benchmarks in CONTRIBUTING.md.")
    sys.argv = [f"python -m benchmarks {benchmark.name}", *arguments]
    module.main()


def main(words: list[str]) -> None:
    benchmarks = find()
    if not words or words[0] in ("-h", "--help"):
        show(benchmarks)
        return
    chosen = next((each for each in benchmarks if each.name == words[0]), None)
    if not chosen:
        sys.exit(f"There is no benchmark {words[0]!r}. `python -m benchmarks` lists them.")
    run(chosen, words[1:])


if __name__ == "__main__":
    main(sys.argv[1:])
