"""Ways to compute a sampling on an NCHW tensor. None knows a vendor.

A lowering looks at the matrices, and yields one `Emit` for each exact form that it has for them.
"""

from prepfold.resize.lowerings import conv_transpose, dense, depth_to_space, rename, strided
from prepfold.resize.lowerings.common import Lowering

LOWERINGS: dict[str, Lowering] = {
    "rename": rename.forms,
    "conv-transpose": conv_transpose.forms,
    "depth-to-space": depth_to_space.forms,
    "strided-conv": strided.conv_forms,
    "matmul": dense.matmul_forms,
}
