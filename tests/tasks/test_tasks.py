import weakref

import cv2
import numpy as np
import onnxruntime
import pytest

from benchmarks import detections as judge
from benchmarks.corpus import DECODING, TRAINED, UNTRAINED, description
from prepfold.results import TaskAgreement
from prepfold.tasks.fidelity import fidelity


def tasks(exact, rounded=None):
    return {each.name: each.task for each in fidelity(zip(exact, rounded or exact, strict=True)) if each.task}


def pictures(values):
    return [{"y": each[None]} for each in values]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def softmax(values, axis):
    return np.exp(values) / np.exp(values).sum(axis, keepdims=True)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def fields(channels, side=64, seed=0):
    """Smooth maps for two pictures."""
    coarse = noise(2 * channels, 4, 4, seed=seed)
    smooth = [cv2.resize(each, (side, side), interpolation=cv2.INTER_CUBIC) for each in coarse]
    return np.reshape(smooth, (2, channels, side, side))


def logits(count, tops):
    values = noise(len(tops), count) + 8 * np.eye(count, dtype=np.float32)[tops]
    return values - values.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("count", [2, 5, 10, 100, 1000])
@pytest.mark.parametrize(
    "ending",
    [lambda x: x, lambda x: softmax(x, 1), lambda x: np.log(softmax(x, 1)), lambda x: x[..., None, None]],
    ids=["logits", "softmax", "log softmax", "from a Conv"],
)
def test_class_scores_agree_where_the_top_class_stays(count, ending):
    exact, rounded = (pictures(ending(logits(count, tops))) for tops in ([0, 1, 1, 0], [0, 1, 0, 0]))
    assert tasks(exact, rounded) == {"y": TaskAgreement(kind="classes", kept=3, total=4)}


def test_a_class_index_counts_only_as_the_sole_output():
    assert tasks(pictures(np.array([3, 4])), pictures(np.array([3, 5])))["y"].kept == 1
    assert not tasks([{"count": np.array([3]), "other": noise(1, 7, 9)}])


@pytest.mark.parametrize(
    "values",
    [logits(384, [1, 2, 3]), noise(3, 500) / 22, noise(3, 136) / 5 + 2, noise(3, 3) * 30, sigmoid(noise(3, 4))],
    ids=["embedding", "unit embedding", "landmarks", "angles", "a box"],
)
def test_other_vectors_are_no_class_scores(values):
    assert not tasks(pictures(values))


@pytest.mark.parametrize(
    "ending",
    [
        lambda x: x,
        lambda x: softmax(x, 1),
        lambda x: x.transpose(0, 2, 3, 1),
        lambda x: softmax(x, 1).transpose(0, 2, 3, 1),
        lambda x: x.argmax(1),
        lambda x: x.argmax(1)[:, None].astype(np.uint8),
        lambda x: x.argmax(1).astype(np.float32),
    ],
    ids=["logits", "softmax", "nhwc logits", "nhwc softmax", "argmax", "bytes", "cast"],
)
@pytest.mark.parametrize("classes", [2, 3, 19])
def test_a_mask_agrees_where_a_pixel_keeps_its_class(ending, classes):
    exact = 4 * (fields(classes) - fields(classes).mean(axis=1, keepdims=True))
    rounded = exact + noise(*exact.shape)
    same = int((exact.argmax(1) == rounded.argmax(1)).sum())
    assert tasks(pictures(ending(exact)), pictures(ending(rounded))) == {
        "y": TaskAgreement(kind="mask", kept=same, total=2 * 64 * 64)
    }


@pytest.mark.parametrize("ending", [lambda x: x, sigmoid, lambda x: x > 0], ids=["logits", "sigmoid", "bool"])
def test_a_binary_mask_agrees_on_the_same_side_of_the_threshold(ending):
    exact = 20 * fields(1)
    task = tasks(pictures(ending(exact)), pictures(ending(exact + 3)))["y"]
    assert (task.kind, task.kept) == ("mask", ((exact > 0) | (exact <= -3)).sum())


@pytest.mark.parametrize(
    "values",
    [
        np.exp(fields(1)),
        sigmoid(fields(1)),
        fields(1),
        (255 * sigmoid(fields(1))).astype(np.uint8),
        sigmoid(6 * fields(1) - 12),
        sigmoid(4 * fields(17) - 8),
        2 * fields(17) - 8,
        3 * fields(1) + fields(3, seed=1),
        5 * fields(2),
        3 * fields(64),
        3 * noise(2, 18, 64, 64),
        3 * fields(18, side=20),
    ],
    ids=[
        *("depth", "depth in 0..1", "signed depth", "depth in bytes", "heat map", "heat maps", "heat maps' logits"),
        *("picture", "flow", "features", "rough head", "coarse head"),
    ],
)
def test_other_maps_are_no_masks(values):
    assert not tasks(pictures(values))


def test_scores_beside_a_map_of_offsets_are_no_mask():
    assert not tasks([{"scores": softmax(4 * fields(2), 1)[:1], "offsets": fields(4)[:1]}])


def test_outputs_that_are_empty_or_no_tensors_get_no_task():
    assert not tasks([{"empty": np.zeros((1, 0, 6), np.float32), "scalar": np.array(1.0), "list": [noise(3)]}])


def _outputs(model, folder):
    session, said = onnxruntime.InferenceSession(str(model)), description(model)
    height, width = (each if isinstance(each, int) else 224 for each in session.get_inputs()[0].shape[2:])
    for path in sorted(folder.iterdir()):
        frame = cv2.resize(cv2.imread(str(path)), (width, height))[..., :: 1 if said["model_color"] == "bgr" else -1]
        tensor = ((frame - np.array(said["mean"])) / said["std"]).transpose(2, 0, 1)[None].astype(np.float32)
        values = session.run(None, {session.get_inputs()[0].name: tensor})
        yield dict(zip((each.name for each in session.get_outputs()), values, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TRAINED, *UNTRAINED])
def test_real_raw_heads_and_depth_get_no_task(corpus, name):
    every = list(_outputs(corpus / "models" / f"{name}.onnx", corpus / "photos" / "test"))
    is_mask = name in ("segformer", "upernet")
    assert [each.kind for each in tasks(every).values()] == ["mask"] * is_mask
    assert is_mask or not any(tasks([each]) for each in every)


@pytest.mark.slow
@pytest.mark.parametrize("name", DECODING)
def test_real_detections_are_counted_as_the_benchmark_counts_them(corpus, tmp_path, name):
    model = corpus / "models" / f"{name}.onnx"
    exact = list(_outputs(model, folder := judge.letterboxed(model, corpus / "photos" / "test", tmp_path)))
    rounded = [{key: each * (1 + noise(*each.shape) / 12) for key, each in outputs.items()} for outputs in exact]
    score = judge.Score.of(model, folder, [list(each.values()) for each in rounded])
    [task] = tasks(exact, rounded).values()
    assert (task.kept, task.total, task.invented) == (score.kept, score.expected, score.invented)
    assert 0 < task.kept < task.total
    assert task.invented


def test_every_picture_counts_although_few_are_held():
    exact = logits(1000, list(range(60)))
    rounded = np.concatenate([exact[:50], exact[50:][::-1]])
    held, most = [], 0

    def pairs():
        nonlocal most
        for theirs, ours in zip(exact, rounded, strict=True):
            held.append(weakref.ref(copy := theirs[None].copy()))
            most = max(most, sum(each() is not None for each in held))
            yield {"y": copy}, {"y": ours[None]}

    [found] = fidelity(pairs())
    assert found.task == TaskAgreement(kind="classes", kept=50, total=60)
    assert found.snr_db == pytest.approx(10 * np.log10(np.square(exact).sum() / np.square(exact - rounded).sum()))
    assert most < 20
