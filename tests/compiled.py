"""Compiling and running the C that prepfold writes."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import onnx
from support import noise, run, shape_of

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
GCC = ["gcc", "-std=c99", *WARNINGS]
HOSTILE = ['a"b\\', "*/ #error x\n/*", "??/\n??=", "名字\u2028", "int", "a.b", "a_b", "'''\"\"\"{{ 1 }}%s", "malloc"]


def printed(headers, statements, *sources, compiler=GCC):
    """By a program with these statements in its main."""
    for number, header in enumerate(headers):  # An #include cannot spell every name.
        Path(f"h{number}.h").write_bytes(Path(header).read_bytes())
    includes = "".join(f'#include "h{number}.h"\n' * 2 for number in range(len(headers)))
    Path("main.c").write_text(f"{includes}#include <stdio.h>\nint main(void) {{\n{statements}\nreturn 0;\n}}\n")
    subprocess.run([*compiler, "main.c", *sources, "-lm", "-o", "main"], check=True)
    return subprocess.run(["./main"], check=True, capture_output=True).stdout.decode()


def assert_tail_matches(result, function, inputs=None, flags=()):
    """Within 1e-4 at each element, of its own size or of 1: a box's pixels must not excuse a score."""
    source, tail = Path(result.runners[-1]).absolute(), onnx.load(result.tail)
    subprocess.run([*GCC, *flags, "-shared", "-fPIC", source, "-lm", "-o", source.parent / "tail.so"], check=True)
    types = [onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type) for each in tail.graph.input]
    shapes = enumerate(map(shape_of, tail.graph.input))
    inputs = inputs or [(2 * noise(*shape, seed=n)).astype(types[n]) for n, shape in shapes]
    expected = run(tail, *inputs)
    results = [np.full_like(each, 77) for each in expected]
    pointers = ((ctypes.c_void_p * len(some))(*(each.ctypes.data for each in some)) for some in (inputs, results))
    assert ctypes.CDLL(str(source.parent / "tail.so"))[function](*pointers) == 0
    for ours, theirs in zip(results, expected, strict=True):
        assert (np.abs(ours.astype(float) - theirs) <= 1e-4 * np.maximum(np.abs(theirs), 1)).all()
    return expected, results
