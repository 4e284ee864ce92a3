"""For whole models: how many of the real compiler's layers land where prepfold's rules expect."""

import argparse
from collections import Counter

import prepfold
from prepfold.graph.storage import load_graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with rknn-toolkit2")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--chips", nargs="+", default=["rk3588", "rk3568"])
    args = parser.parse_args()
    for chip in args.chips:
        for path in args.models:
            graph = load_graph(path)
            shapes = {
                name: [
                    dim if isinstance(dim, int) else 256 if axis else 1
                    for axis, dim in enumerate(graph.shape(name) or ())
                ]
                for name in graph.inputs
            }
            # As it comes, unless that crashes the compiler.
            for command in (prepfold.audit, prepfold.convert):
                compilation = (
                    command(path, target=chip, input_shape=shapes, rknn_python=args.python).targets[0].compiler
                )
                if compilation and compilation.built:
                    break
            layers = compilation.layers if compilation else ()
            missed = Counter(each.op_type for each in layers if (each.device == "npu") == (each.expected == "cpu"))
            print(
                chip,
                path,
                command.__name__,
                f"{len(layers) - missed.total()} of {len(layers)}",
                dict(missed),
                flush=True,
            )


if __name__ == "__main__":
    main()
