import cv2
import numpy as np
import pytest
from support import picture

from benchmarks.corpus import description
from prepfold.graph.inference import infer
from prepfold.graph.storage import load_graph
from prepfold.quantization.coverage import Look, warnings_about
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.statistics import Collector
from prepfold.targets.int8 import Scheme


def ranges(pictures, seed=0, spread=0.05):
    values = np.random.default_rng(seed).lognormal(0, spread, (pictures, 40, 2)) * [-2, 5]
    values[:, 0] = 0, 255
    return values.astype(np.float32)


def scaled(values, tensors, factor):
    values = values.copy()
    values[:, tensors] *= factor
    return values


def test_a_fair_set_gets_no_warning():
    assert warnings_about(ranges(12), ranges(8, 1)) == warnings_about(ranges(12), None) == []


@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_a_few_pictures_are_too_few(count):
    [warning] = warnings_about(ranges(count), ranges(8, 1))
    assert f"too small: {count} picture" in warning
    assert "20 to 100" in warning


def test_copies_do_not_count_unless_they_look_different():
    [warning] = warnings_about(copies := np.repeat(ranges(3), 10, axis=0), None)
    assert "30 pictures, of which 27 repeat another" in warning
    assert not warnings_about(copies, None, [Look(0.1, 0.1 + at / 100) for at in range(30)])


def test_ranges_that_still_grow_want_more_pictures():
    seen = ranges(10, spread=1)
    spans = [np.ptp(seen, axis=(0, 2)) / np.ptp(np.delete(seen, at, axis=0), axis=(0, 2)) for at in range(len(seen))]
    [warning] = warnings_about(seen, None)
    assert f"widens {(np.array(spans) > 1.1).mean():.0%} of the ranges" in warning
    assert not warnings_about(ranges(100, spread=1), None)


@pytest.mark.parametrize(
    ("tensors", "factor", "words"),
    [
        (slice(1, 11), 2, "beyond the calibrated range in 25% of the tensors"),
        (slice(1, 21), 0.3, "less of the calibrated range than it does in 50%"),
        (0, 4, "it is darker or flatter, and spans 25%"),
        (0, 0.25, "they are darker or flatter, and span 25%"),
    ],
)
def test_other_ranges_are_unlike(tensors, factor, words):
    [warning] = warnings_about(ranges(12), scaled(ranges(8, 1), tensors, factor))
    assert words in warning


def test_one_odd_tensor_or_a_dead_one_is_no_reason_to_warn():
    assert not warnings_about(scaled(ranges(12), 5, 0), scaled(scaled(ranges(8, 1), 5, 0), 6, 10))


def test_a_look_is_the_same_in_any_layout_and_normalization():
    frame = np.array(picture(48, 32), np.float32)
    first, second = Look.of(frame[None]), Look.of(((frame - [124, 116, 104]) / 58).transpose(2, 0, 1)[None])
    assert (first.colour, first.roughness) == pytest.approx((second.colour, second.roughness))
    assert Look.of(np.zeros((1, 10))) is Look.of(np.zeros((1, 8, 16, 16))) is None


SPOILERS = {
    "darker": lambda frame: frame // 3,
    "gray": lambda frame: frame[..., :1].repeat(3, axis=2),
    "blank": lambda frame: np.full_like(frame, frame.mean()),
    "noise": lambda frame: np.random.default_rng(frame.sum()).integers(0, 256, frame.shape, np.uint8),
}


@pytest.mark.parametrize("what", ["gray", "blank", "noise"])
def test_looks_tell_what_ranges_do_not(what):
    frames = [np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8) for seed in range(12)]
    frames = [cv2.resize(each, (48, 48)) for each in frames]
    fair, spoilt = [Look.of(each) for each in frames], [Look.of(SPOILERS[what](each)) for each in frames]
    [warning] = warnings_about(ranges(12), ranges(12, 1), spoilt, fair)
    assert what in warning
    assert not warnings_about(ranges(12), ranges(12, 1), spoilt, spoilt)
    assert bool(warnings_about(ranges(12), None, spoilt)) == (what != "gray")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yunet_s_320_320", "FastestDet"])
def test_real_photographs_are_alike_until_they_are_spoilt(corpus, name):
    graph = infer(load_graph(model := corpus / "models" / f"{name}.onnx"))
    collector, [image] = Collector(graph, QuantizedGraph(graph, Scheme()).tensors), graph.inputs

    def measured(folder, spoil=lambda frame: frame):
        paths = sorted((corpus / "photos" / folder).iterdir())
        frames = (spoil(cv2.resize(cv2.imread(str(path)), graph.shape(image)[2:])) for path in paths)
        inputs = [(each / description(model)["std"]).transpose(2, 0, 1)[None].astype(np.float32) for each in frames]
        return collector.ranges({image: each} for each in inputs), [Look.of(each) for each in inputs]

    (seen, looks), (test, test_looks) = measured("calibration"), measured("test")
    assert not warnings_about(seen, test, looks, test_looks)
    assert "too small" in warnings_about(seen[:3], test)[0]
    for what, spoil in SPOILERS.items():
        seen, looks = measured("calibration", spoil)
        assert what in warnings_about(seen, test, looks, test_looks)[-1]
        assert what == "gray" or "unlike" in warnings_about(seen, test)[-1]
