"""A cut at the tensors that the user names."""

from collections.abc import Sequence
from difflib import get_close_matches

from prepfold.errors import InputError
from prepfold.graph import Graph, Node
from prepfold.passes.cutting.cheapest import CutPlan
from prepfold.passes.cutting.end import End, is_side_input


def named_cut(graph: Graph, asked: Sequence[str]) -> CutPlan:
    made = {name: None for node in graph.body.nodes for name in node.outputs if name}
    # A tensor's own name may hold commas.
    words: list[str] = []
    for each in asked:
        words += [each] if each in made else map(str.strip, each.split(","))
    names = list(dict.fromkeys(filter(None, words)))
    for name in names:
        if name not in made or graph.is_constant(name):
            raise InputError(f"The model cannot be cut at {name!r}. {_why_not(graph, name, list(made))}")
        if graph.shape(name) is None or graph.dtype(name) is None:
            raise InputError(f"The model cannot be cut at {name!r}, whose shape is unknown. Cut it earlier.")
    end, before = End(graph), _upstream(graph, names)
    tail, reached = [], set(names)
    aside = {name for name in graph.inputs if is_side_input(graph, name)}
    for node in graph.body.nodes:
        sources = end.sources(node)
        if node not in before and sources and (aside.issuperset(sources) or not reached.isdisjoint(sources)):
            side = aside if aside.issuperset(sources) else reached
            side.update(node.outputs)
            tail.append(node)
    # What a side input feeds belongs to the body, if that reads it.
    kept = _upstream(graph, [name for name in graph.outputs if name not in reached])
    tail = [node for node in tail if node not in kept]
    given = {*names, *(name for node in tail for name in node.outputs), *(aside & set(graph.inputs))}
    if missing := list(dict.fromkeys(name for node in tail for name in end.sources(node) if name not in given)):
        raise InputError(_not_separated(graph, names, missing))
    return CutPlan(tail, dict.fromkeys(names, "--cut names it."))


def _upstream(graph: Graph, names: Sequence[str]) -> set[Node]:
    found, needed = set(), set(names)
    for node in reversed(graph.body.nodes):
        if not needed.isdisjoint(node.outputs):
            found.add(node)
            needed.update(node.reads)
    return found


def _why_not(graph: Graph, name: str, known: Sequence[str]) -> str:
    if name in graph.inputs or graph.is_constant(name):
        return f"It is {'an input' if name in graph.inputs else 'a constant'}. Name what a layer gives, or use auto."
    if node := next((node for node in graph.body.nodes if node.name == name), None):
        return f"That is a node. Name its output, {node.output!r}."
    if close := get_close_matches(name, [*known, "auto", "none"], cutoff=0.5):
        return f"It has no such tensor. Did you mean {' or '.join(map(repr, close))}?"
    last = ", ".join(repr(node.output) for node in graph.body.nodes[-3:])
    return f"It has no such tensor. Its last are {last}; or use auto."


def _not_separated(graph: Graph, names: Sequence[str], missing: Sequence[str]) -> str:
    problem = f"The cut does not separate the graph: what follows it also reads {', '.join(map(repr, missing))}."
    if any(name in graph.inputs for name in missing):
        return f"{problem} Cut behind the last node that reads the input, or use --cut auto."
    return f"{problem} Try --cut {','.join((*names, *missing))}"
