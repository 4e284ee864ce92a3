"""The passes, in their order."""

from collections.abc import Mapping
from functools import partial

from prepfold.passes import approximate_resize, cutting, prepare, scale_parts, versions
from prepfold.passes.approximate_erf import approximate_erf
from prepfold.passes.approximate_steps import approximate_steps
from prepfold.passes.approximate_weights import approximate_weights
from prepfold.passes.base import Pass
from prepfold.passes.channels_first import hold_channels_first
from prepfold.passes.clip_colors import clip_colors
from prepfold.passes.control_flow import straighten
from prepfold.passes.end_in_conv import end_in_conv
from prepfold.passes.fit_fp16 import fit_fp16
from prepfold.passes.folding import move_preprocessing
from prepfold.passes.job import Job
from prepfold.passes.plain_names import plain_names
from prepfold.passes.rewrites.activation_defaults import ActivationDefaults
from prepfold.passes.rewrites.attention_gain import AttentionGain
from prepfold.passes.rewrites.batch_norms import BatchNorms
from prepfold.passes.rewrites.blocks import Blocks
from prepfold.passes.rewrites.cancel_transposes import CancelTransposes
from prepfold.passes.rewrites.conv_defaults import ConvDefaults
from prepfold.passes.rewrites.decompose import Decompose
from prepfold.passes.rewrites.deconvolutions import Deconvolutions
from prepfold.passes.rewrites.einsum import Einsum
from prepfold.passes.rewrites.focus import FuseFocus
from prepfold.passes.rewrites.grid_sample import ConstantGrid
from prepfold.passes.rewrites.large_norms import LargeNorms
from prepfold.passes.rewrites.line_convs import LineConvs
from prepfold.passes.rewrites.lower_resize import LowerResize
from prepfold.passes.rewrites.matmul_ranks import MatMulRanks
from prepfold.passes.rewrites.merge_pad import MergePad
from prepfold.passes.rewrites.no_ops import DropNoOps
from prepfold.passes.rewrites.norms import Norms
from prepfold.passes.rewrites.picking import Picking
from prepfold.passes.rewrites.pointwise import Pointwise
from prepfold.passes.rewrites.pool_counts import PoolCounts
from prepfold.passes.rewrites.ranks import Ranks
from prepfold.passes.rewrites.recurrence import Recurrence
from prepfold.passes.rewrites.reductions import Reductions
from prepfold.passes.rewrites.roots import Roots
from prepfold.passes.rewrites.running_sums import RunningSums
from prepfold.passes.rewrites.scatter import Scatter
from prepfold.passes.rewrites.softmax import Softmax
from prepfold.passes.rewrites.split_transpose import SplitTranspose
from prepfold.passes.rewrites.strides import Restride
from prepfold.passes.rewrites.sub_div import SubDiv
from prepfold.passes.rewrites.windows import Windows
from prepfold.passes.steps import Property, Step
from prepfold.passes.video import flatten_video
from prepfold.passes.work_around import work_around

LOWERING = [
    Step("raise-opset", versions.raise_opset, gives=Property.RAISED_OPSET),
    Step("video", flatten_video, needs=Property.RAISED_OPSET),
    Step("fit-fp16", fit_fp16),
    Step("recurrence", Recurrence),
    Step("decompose", Decompose),
    Step("drop-no-ops", DropNoOps),
    Step("merge-pad", MergePad),
    Step("fuse-focus", FuseFocus),
    Step(
        "preprocess",
        move_preprocessing,
        needs=Property.RAISED_OPSET | Property.OWN_INPUTS,
        gives=Property.FRAME_INPUTS,
        spoils=Property.OWN_INPUTS,
        may_be_undone=lambda job: not job.record.inputs,
    ),
    Step("clip-colors", clip_colors, needs=Property.FRAME_INPUTS, gives=Property.PREPROCESSED),
    Step("pool-counts", PoolCounts),
    Step("end-in-conv", end_in_conv),
    Step("approximate-resize", approximate_resize.approximate, needs=Property.RAISED_OPSET | Property.PREPROCESSED),
    Step("legalize-resize", LowerResize, needs=Property.RAISED_OPSET | Property.PREPROCESSED),
    Step("einsum", Einsum),
    Step("constant-grid", ConstantGrid),
    Step("scatter", Scatter),
    Step("channels-first", hold_channels_first, needs=Property.RAISED_OPSET),
    Step("picking", Picking),
    Step("lower-opset", versions.lower_opset, gives=Property.TARGET_OPSET, spoils=Property.RAISED_OPSET),
    Step("approximate-erf", approximate_erf),
    Step("approximate-steps", approximate_steps),
    Step("approximate-weights", approximate_weights),
    Step("roots", Roots),
    Step("norms", Norms),
    Step("batch-norms", BatchNorms),
    Step("softmax", Softmax),
    Step("reductions", Reductions),
    Step("running-sums", RunningSums),
    Step("line-convs", LineConvs),
    Step("deconvolutions", Deconvolutions),
    Step("windows", Windows),
    Step("blocks", Blocks),
    Step("activation-defaults", ActivationDefaults),
    Step("pointwise", Pointwise),
    Step("ranks", Ranks),
    Step("cancel-transposes", CancelTransposes),
    Step("split-transpose", SplitTranspose),
    Step("sub-div", SubDiv),
    Step("matmul-ranks", MatMulRanks),
    Step("attention-gain", AttentionGain),
    Step("restride", Restride),
    Step("large-norms", LargeNorms),
    Step("conv-defaults", ConvDefaults),
    Step(scale_parts.NAME, scale_parts.scale_parts, needs=Property.CUT),
    Step("plain-names", plain_names, gives=Property.FINAL_NAMES),
    Step("tidy-header", versions.tidy_header, needs=Property.TARGET_OPSET),
    Step("work-around", work_around, needs=Property.FINAL_NAMES),
]
"""All that follows the cut. A new rewrite is one more line here."""


def pipeline(own: Mapping[str, Pass]) -> list[Step]:
    """`own` are the user's passes."""
    as_written = Property.SHAPES | Property.OWN_NODES
    whole = Property.PREPARED | Property.OWN_INPUTS
    return [
        Step("inline-functions", prepare.inline_functions, needs=Property.NOTHING, gives=Property.INLINED),
        Step("pin-shapes", prepare.pin_shapes, needs=Property.INLINED, gives=Property.SHAPES, may_be_undone=_never),
        *(Step(name, run, needs=as_written, may_be_undone=_never) for name, run in own.items()),
        Step(
            "fold-constants",
            prepare.fold_constants,
            needs=Property.SHAPES,
            gives=Property.PREPARED,
            spoils=Property.OWN_NODES,
        ),
        Step("control-flow", straighten),
        Step("cut", partial(cutting.cut, later=LOWERING), needs=whole, gives=Property.CUT, may_be_undone=_never),
        *LOWERING,
    ]


def _never(job: Job) -> bool:
    return False
