import json

import cv2
import numpy as np
import onnxruntime
import pytest
from heads import outputs
from meanings import evidence, fields, heat_maps, kinds, logits, noise, pictures, sigmoid, softmax, steps, task_of

from benchmarks.corpus import description
from prepfold import InputError
from prepfold.graph.storage import load_graph
from prepfold.inputs.statements import statement
from prepfold.options.request import Request
from prepfold.tasks.base import Evidence
from prepfold.tasks.recognizing import recognize


@pytest.mark.parametrize("count", [2, 5, 10, 32, 64, 100, 1000, 1024])
@pytest.mark.parametrize(
    "ending",
    [lambda x: x, lambda x: softmax(x, 1), lambda x: x[..., None, None]],
    ids=["logits", "softmax", "from a Conv"],
)
def test_class_scores_of_any_number(count, ending):
    assert kinds(pictures(ending(logits(count, [0, 1, 1, 0])))) == ["classify"]


@pytest.mark.parametrize(
    ("values", "op", "kind"),
    [
        (noise(3, 384), "Custom", "embed"),
        (noise(3, 500), "LayerNormalization", "embed"),
        (noise(3, 1000), "Gemm", "classify"),
        (np.log(softmax(noise(3, 96), 1)), "LogSoftmax", "classify"),
        (sigmoid(noise(3, 20)), "Sigmoid", "multilabel"),
        (noise(3, 3) * 30, "Gemm", "dense"),
        (sigmoid(noise(3, 17, 3)), "Add", "keypoints"),
        (heat_maps([(5, 9), (30, 20), (40, 41)])[None], "Conv", "keypoints"),
    ],
)
def test_vectors_and_points(values, op, kind):
    assert kinds(pictures(values), op=op) == [kind]


@pytest.mark.parametrize("op", ["Softmax", "Custom"])
def test_a_line_of_text_is_no_mask(op):
    line = pictures([steps([0, 3, 3, 0, 0, 4, 0, 0] * 5, 40)])
    assert kinds(line, op=op, size=(320, 48)) == ["text"]


@pytest.mark.parametrize(
    "ending",
    [
        lambda x: x,
        lambda x: softmax(x, 1),
        lambda x: x.transpose(0, 2, 3, 1),
        lambda x: softmax(x, 1).transpose(0, 2, 3, 1),
        lambda x: x.argmax(1),
        lambda x: x.argmax(1)[:, None].astype(np.uint8),
    ],
    ids=["logits", "softmax", "nhwc logits", "nhwc softmax", "argmax", "bytes"],
)
@pytest.mark.parametrize("classes", [2, 3, 19])
def test_masks_and_their_pixels(ending, classes):
    exact = 4 * (fields(classes) - fields(classes).mean(axis=1, keepdims=True))
    chip = exact + noise(*exact.shape)
    task = task_of(pictures(ending(exact)))
    counted = task.compare(pictures(ending(exact))[0], pictures(ending(chip))[0]).count
    assert (task.kind, counted.kept) == ("segment", (exact[0].argmax(0) == chip[0].argmax(0)).sum())


@pytest.mark.parametrize("ending", [lambda x: x, sigmoid, lambda x: x > 0], ids=["logits", "sigmoid", "bool"])
def test_binary_masks(ending):
    assert kinds(pictures(ending(20 * fields(1)))) == ["segment"]


@pytest.mark.parametrize(
    "values",
    [
        np.exp(fields(1)),
        sigmoid(fields(1)),
        (255 * sigmoid(fields(1))).astype(np.uint8),
        3 * fields(1) + fields(3, seed=1),
        5 * fields(2),
        3 * fields(64),
        3 * noise(2, 18, 64, 64),
    ],
    ids=["depth", "depth in 0..1", "depth in bytes", "picture", "flow", "features", "rough head"],
)
def test_other_maps_are_dense(values):
    assert kinds(pictures(values)) == ["dense"]


def test_outputs_that_are_empty_or_scalars_are_dense():
    assert kinds([{"empty": np.zeros((1, 0, 6), np.float32), "scalar": np.array(1.0)}]) == ["dense", "dense"]


def test_the_flag_beats_the_metadata_which_beats_the_graph():
    scores = pictures(softmax(logits(64, [1, 2]), 1))
    stated = evidence(scores, "Softmax", task="multilabel")
    assert [(t.kind, why) for t, why in recognize(stated, {}).items()] == [("multilabel", "a file says so")]
    assert [(t.kind, why) for t, why in recognize(stated, {"y": "embed"}).items()] == [("embed", "--task says so")]


@pytest.mark.parametrize(
    ("asked", "message"),
    [({"": "clasify"}, "classify"), ({"z": "dense"}, "output"), ({"": "segment"}, "does not fit 'y'")],
)
def test_a_task_that_cannot_be(asked, message):
    with pytest.raises(InputError, match=message):
        recognize(evidence(pictures(logits(10, [1]))), asked)


@pytest.mark.parametrize(
    ("files", "task", "names"),
    [
        ({"config.json": {"architecture": "resnet18", "label_names": ["a", "b"]}}, None, ("a", "b")),
        (
            {
                "preprocessor_config.json": {"do_resize": True},
                "config.json": {"architectures": ["DetrForObjectDetection"], "id2label": {"1": "b", "0": "a"}},
            },
            "detect",
            ("a", "b"),
        ),
        (
            {"inference.yml": "PreProcess: {}\nPostProcess: {name: CTCLabelDecode, character_dict: ['~', 0, no]}"},
            "text",
            ("~", "0", "no"),
        ),
        ({"infer_cfg.yml": "Preprocess: []\nlabel_list: [a, b]"}, "detect", ("a", "b")),
        ({"preprocessor_config.json": {"do_resize": True}}, None, ()),
    ],
    ids=["timm", "transformers", "PaddleOCR", "PaddleDetection", "no config"],
)
def test_what_a_frameworks_file_states(tmp_path, files, task, names):
    for name, content in files.items():
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    said = statement(Request(training_file=str(tmp_path / next(iter(files)))), {})
    assert (said.task, said.class_names) == (task, names)


def test_ultralytics_masks_are_a_detectors():
    said = statement(Request(), {"author": "Ultralytics", "task": "segment", "names": "{0: 'cat', 1: 'dog'}"})
    assert (said.task, said.class_names) == ("detect", ("cat", "dog"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((each, "DecodedBoxes") for each in ("yolox_nano_decoded", "ultraface_rfb_320")),
        *((each, "RawDetect") for each in ("yolox_nano", "nanodet_m_320", "yunet_s_320_320", "FastestDet")),
        *(("retinaface_640x640_opt", "RawDetect"), ("upernet", "Segment"), ("depth_anything", "Dense")),
    ],
)
def test_real_models_have_one_task(corpus, name, kind):
    model = corpus / "models" / f"{name}.onnx"
    session, said, samples = onnxruntime.InferenceSession(str(model)), description(model), []
    size = tuple(session.get_inputs()[0].shape[:1:-1])
    for path in sorted((corpus / "photos" / "test").iterdir()):
        frame = cv2.resize(cv2.imread(str(path)), size)[..., :: 1 if said["model_color"] == "bgr" else -1]
        tensor = ((frame - np.array(said["mean"])) / said["std"]).transpose(2, 0, 1)[None].astype(np.float32)
        values = session.run(None, {session.get_inputs()[0].name: tensor})
        samples.append(dict(zip((each.name for each in session.get_outputs()), values, strict=True)))
    assert [type(each).__name__ for each in recognize(Evidence(load_graph(model), samples, size), {})] == [kind]


@pytest.mark.parametrize("kind", ["keypoints", "segment"])
def test_a_detector_stays_one_whatever_else_it_gives(kind):
    assert task_of([outputs("yolov8 with masks")], kind).kind == "detect"
