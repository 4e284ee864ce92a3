"""The Python runner: static modules joined into one file, with the model's values for their constants."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from pprint import pformat

from prepfold.conversion.lowered import ADJUSTED, LoweredModel
from prepfold.graph.storage import tail_path
from prepfold.io import decoding
from prepfold.preprocess import encoding, geometry
from prepfold.runners.interface import Frame, Interface
from prepfold.tasks import answers, box_decoding
from prepfold.vendors.registry import vendor_of
from prepfold.vendors.spec import ModelSpec

_STANDALONE = Path(__file__).with_name("standalone")


def runner_source(converted: LoweredModel, model: Interface, spec: ModelSpec, readings: answers.Readings) -> str:
    """`spec` says where the model and the vendor's files will be."""
    runtime = vendor_of(converted.job.target).python_runtime
    assert runtime
    body = spec.model.with_name(spec.model.stem.removesuffix(ADJUSTED) + spec.model.suffix)
    constants = {
        "FRAMES": {name: _frame_constants(frame) for name, frame in model.frames.items()},
        "READINGS": readings,
        "TAIL": tail_path(body).name if converted.tail else None,
        "INPUTS": list(map(astuple, model.inputs)),
        "OUTPUTS": list(map(astuple, model.outputs)),
        "SIDE_INPUTS": list(map(astuple, model.side_inputs)),
        **runtime.constants(spec),
    }
    if first := next(iter(model.frames.values()), None):
        constants |= {
            "PICTURE_INPUT": first.name,
            "MODEL_SIZE": first.description.model_size,
            "IN_MODEL": first.in_model,
        }
    shared = [Path(str(module.__file__)) for module in (geometry, encoding, decoding, box_decoding, answers)]
    return _assembled([*shared, _STANDALONE / "frames.py", runtime.source, _STANDALONE / "runner.py"], constants)


def _frame_constants(frame: Frame) -> dict[str, object]:
    return {
        "size": frame.size,
        "shape": frame.shape,
        "format": frame.description.source_format,
        "yuv": frame.description.yuv,
        "dtype": frame.description.source_dtype,
        "layout": frame.description.source_layout,
        "planes": frame.description.source_planes,
        "described": frame.is_described,
        "staged": frame.is_staged,
        "fit": frame.fitting.fit_rule,
        "filter": frame.fitting.filter,
        "antialias": frame.fitting.antialias,
        "padding": frame.padding,
    }


def _assembled(modules: Sequence[Path], constants: Mapping[str, object]) -> str:
    """With the last one's docstring, and without their imports of one another."""
    imports, bodies = set(), []
    for module in modules:
        text = module.read_text("utf-8")
        tree, lines = ast.parse(text), text.splitlines()
        for node in reversed(tree.body[1:]):
            match node:
                case ast.Import() | ast.ImportFrom():
                    imports.add(ast.unparse(node))
                    del lines[node.lineno - 1 : node.end_lineno]
                case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if name in constants:
                    remark = lines[node.lineno - 1][node.end_col_offset :]
                    value = pformat(constants[name], width=110, sort_dicts=False)
                    lines[node.lineno - 1] = f"{name} = {value}{remark}"
        docstring = ast.get_docstring(tree)
        bodies.append("\n".join(lines[tree.body[0].end_lineno :]).strip())
    # Sorting puts `from __future__` first.
    head = [f'"""{docstring}\n"""\n', *sorted(each for each in imports if not each.startswith("from prepfold"))]
    source = "\n\n\n".join(["\n".join(head), *bodies]) + "\n"
    return source.encode("ascii", "backslashreplace").decode()  # Only the constants' strings have more than ASCII.
