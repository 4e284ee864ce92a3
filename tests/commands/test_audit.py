import sys

import pytest

import prepfold
from models.networks import classifier, segmenter


def test_partitions_count_what_crosses():
    [target] = prepfold.audit(segmenter(), target="rk3588", precision="fp16").targets
    assert [each.device for each in target.before.partitions] == ["npu", "cpu", "npu"]
    assert (target.before.crossings, target.before.crossing_bytes) == (2, 2 * 16 * (32 * 32 + 64 * 64))
    assert (len(target.after.partitions), target.after.crossings) == (1, 0)


@pytest.mark.parametrize("python", [sys.executable, "no-such-python"])
def test_an_interpreter_without_the_toolkit_is_an_error(python):
    with pytest.raises(prepfold.InputError, match="pip install rknn-toolkit2"):
        prepfold.audit(classifier(8), target="rk3588", toolchain=python)
