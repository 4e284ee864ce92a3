"""A clip that is described as pictures are takes its frames as a batch of pictures: [T, C, H, W]."""

from collections.abc import Collection
from dataclasses import replace

from prepfold.errors import InputError
from prepfold.graph import Builder, Graph, Shape, is_static
from prepfold.graph.build import absorb, renamed
from prepfold.graph.shapes import shape_text
from prepfold.graph.sizes import with_input_shapes
from prepfold.inputs.of_model import pinned_shapes
from prepfold.options.request import Request
from prepfold.preprocess.resolve import image_layouts

_LAYOUTS = ("ncthw", "ntchw", "nthwc")
"""As in torchvision, in Transformers and in Keras."""


def clip_layout(shape: Shape | None) -> str | None:
    if shape is None or len(shape) != 5:
        return None
    return next((each for channels in (3, 1) for each in _LAYOUTS if shape[each.index("c")] == channels), None)


def as_frames(graph: Graph, request: Request, described: Collection[str]) -> tuple[Graph, Request]:
    meant = {*request.descriptions, *described, *(request.input or [""] if request.from_file else ())}
    clips = {name: layout for name in graph.inputs if (layout := clip_layout(graph.shape(name)))}
    if "" in meant and not any(image_layouts(graph.shape(name)) for name in graph.inputs):
        meant.update(clips)
    for name in filter(meant.__contains__, clips):
        shapes = pinned_shapes(graph, request)
        graph = _framed(graph, name, clips[name], shapes.pop(name, graph.shape(name) or ()))
        request = replace(request, input_shape=shapes)
    return graph, request


def _framed(graph: Graph, name: str, layout: str, shape: Shape) -> Graph:
    if not is_static(shape[1:]) or (isinstance(shape[0], int) and shape[0] != 1):
        raise InputError(
            f"A description of the clip {name!r}, which is {shape_text(shape)}, is for one clip of a fixed size. "
            "Pin it, as in --input-shape 1,3,16,112,112."
        )
    lengths = dict(zip(layout[1:], map(int, shape[1:]), strict=True))
    order = "thwc" if layout == "nthwc" else "tchw"
    graph = with_input_shapes(graph, {name: tuple(lengths[axis] for axis in order)})
    b = Builder(graph, name)
    clip = b.reshape(name, [1, *(lengths[axis] for axis in order)])
    clip = b.transpose(clip, [f"n{order}".index(axis) for axis in layout])
    rest = graph.body.substituted(lambda node: [renamed(node, {name: clip})])
    return absorb(replace(graph, body=replace(rest, nodes=(*b.nodes, *rest.nodes))), [b])
