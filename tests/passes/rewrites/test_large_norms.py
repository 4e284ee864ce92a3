import numpy as np
import pytest
from crashes import instance_norm, softmax
from support import legalized, noise, ops, reasons

import prepfold


@pytest.mark.parametrize("seed", range(6))
def test_a_norm_of_many_pixels_is_spelt_out(seed):
    rng = np.random.default_rng(seed)
    channels, size = int(rng.integers(17, 50)), ([8200], [83, 100])[seed % 2]
    shape = (int(rng.integers(1, 3)), channels, *size)
    model = instance_norm(*shape, opset=(9, 13, 18)[seed % 3])
    converted = legalized(model, noise(*shape, seed=seed), target="rv1106").model
    assert "InstanceNormalization" not in ops(converted)


@pytest.mark.parametrize("seed", range(6))
def test_a_softmax_in_parts_gives_the_same_values(seed):
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(1, 3)), int(rng.integers(8193, 30000)), *rng.integers(2, 5, 1 + seed % 2).tolist())
    converted = legalized(softmax(*shape, opset=(9, 11, 13)[seed % 3]), noise(*shape, seed=seed), target="rv1106").model
    assert ops(converted).count("Softmax") == -(-shape[1] // 8192)


def test_a_softmax_over_many_classes_stays():
    result = prepfold.convert(softmax(1, 9000), target="rv1106")
    assert ops(result.model) == ["Relu", "Softmax"]
    assert "does not hold rows" in reasons(result)


def test_one_that_the_chip_has_stays_whole():
    converted = prepfold.convert(instance_norm(1, 40, 64, 129), target="rk3588").model
    assert ops(converted) == ["Relu", "InstanceNormalization"]
