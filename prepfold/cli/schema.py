"""A JSON Schema of project files, from the vocabulary and the flags' own help."""

from typing import Any

import click

from prepfold.options import values
from prepfold.options.layers import FORMAT
from prepfold.options.project import NAME, USUAL_OUTPUT
from prepfold.options.vocabulary import GENERAL, OF_A_RUN, PER_INPUT, as_typed

_HELP = {
    "model": "The ONNX file.",
    "output": f"The chip's own model. It may hold {{name}}, {{target}} and {{suffix}}. [{USUAL_OUTPUT}]",
    "target": "Chips from `prepfold targets`, or TOML files. Each gives one build.",
}
_TYPES: dict[values.Parser, list[str]] = {
    values.switch: ["boolean"],
    values.file: ["string"],
    **{each: ["string", "array"] for each in (values.files, values.names, values.paths, values.cut, values.size)},
    **{each: ["string", "array", "object"] for each in (values.shapes, values.constants, values.assignments)},
    **{each: ["number", "string"] for each in (values.number, values.fraction, values.seconds, values.divisor)},
}
_ANY = ["number", "string", "array"]


def project_schema(build: click.Command) -> dict[str, Any]:
    helps = {str(each.name): str(each.help) for each in build.params if isinstance(each, click.Option)} | _HELP

    def keys(parsers: dict[str, values.Parser]) -> dict[str, Any]:
        found = {}
        for key, parser in parsers.items():
            kind = (
                {"enum": list(parser.known)}
                if isinstance(parser, values.Choice)
                else {"type": _TYPES.get(parser, _ANY)}
            )
            found[as_typed(key)] = {"description": helps[key], **kind}
        return found

    def referring(names: Any) -> dict[str, Any]:
        return {name: {"$ref": f"#/definitions/{name}"} for name in names}

    definitions = keys({**PER_INPUT, **GENERAL, **OF_A_RUN, "recipe": values.file})
    one_input = _table(referring([*keys(PER_INPUT), "input-shape"]))
    definitions["inputs"] = _tables_of(one_input, "Each input's description, by its name.")
    for_one_chip = _table(referring(name for name in definitions if name != "target"))
    options = _table(
        referring(definitions) | {"targets": _tables_of(for_one_chip, "Options for one chip, by its name.")}
    )
    models = _tables_of({"$ref": "#/definitions/options"}, "A table for each model, by a name for its builds.")
    parts = {
        "$schema": {"type": "string"},
        "format": {"const": FORMAT},
        "defaults": {"$ref": "#/definitions/options"},
        "models": models | {"propertyNames": {"pattern": f"^{NAME}$"}},
    }
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "prepfold.toml", "required": ["models"]}
    return header | _table(parts) | {"definitions": definitions | {"options": options}}


def _table(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _tables_of(each: dict[str, Any], description: str) -> dict[str, Any]:
    return {"description": description, "type": "object", "additionalProperties": each}
