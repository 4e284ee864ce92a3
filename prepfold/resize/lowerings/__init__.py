"""Ways to compute a sampling on an NCHW tensor. None knows a vendor.

A lowering looks at the matrices, and yields one `Emit` for each exact form that it has for them.
"""

from prepfold.resize.lowerings import (
    banded,
    broadcast,
    conv_transpose,
    dense,
    depth_to_space,
    gather,
    ramp,
    rename,
    strided,
)
from prepfold.resize.lowerings.common import Lowering

LOWERINGS: dict[str, Lowering] = {
    "rename": rename.forms,
    "broadcast": broadcast.forms,
    "strided-slice": strided.slice_forms,
    "pool": strided.pool_forms,
    "strided-conv": strided.conv_forms,
    "conv-transpose": conv_transpose.forms,
    "depth-to-space": depth_to_space.forms,
    "ramp": ramp.forms,
    "gather": gather.forms,
    "banded": banded.forms,
    "matmul": dense.matmul_forms,
    "dense-conv": dense.conv_forms,
    "slices": gather.slice_forms,
}
LAST_RESORT = {"slices"}
"""A node for every row or column: tried only where nothing else is legal."""
