import numpy as np
import pytest
from definitions import camera_frame, convert_faithfully, through_the_stage
from hypothesis import given, settings
from hypothesis import strategies as st
from stages import cameras, small_model
from support import (
    CAMERA,
    IMAGENET,
    assert_close,
    frame_and_input,
    ops,
    run,
    where,
)

import prepfold
from models.net import Net
from prepfold.vendors.aipp import grammar


@pytest.mark.slow
@pytest.mark.parametrize("target", ["rk3588", "horizon-x5", "horizon-s100", "ascend310", "ss928-svp", "tnn"])
@settings(max_examples=25)
@given(cameras(), st.sampled_from(["auto", "auto", "fold", "insert"]))
def test_every_step_happens_once_wherever_it_goes(target, said, mode):
    model = small_model(len(said["mean"]))
    result = convert_faithfully(
        model, target=target, preprocess=mode, **said, source_dtype="uint8", source_layout="nhwc"
    )
    assert prepfold.verify(model, result.model).passed
    steps = [each.step for each in result.placements if each.step not in ("layout", "type")]
    assert len(steps) == len(set(steps))
    assert "input-type" not in {each.rule for each in result.findings if each.status == "unsupported"}


def test_on_rknn_mean_and_std_go_to_the_config_and_the_swap_into_the_weights():
    model, said = (
        small_model(),
        {"model_color": "bgr", "mean": (103, 116, 123), "std": (57, 58, 59)} | CAMERA | {"source_format": "rgb"},
    )
    result = prepfold.convert(model, target="rk3588", **said)
    assert ops(result.model) == ["Conv"]
    assert (where(result).where, where(result, "colour").where) == ("vendor", "weights")
    assert (result.settings.fields["mean_values"], result.settings.fields["std_values"]) == (
        [[123, 116, 103]],
        [[59, 58, 57]],
    )
    frame, expected = frame_and_input([1, 3, 24, 32], **said)
    by_the_config = ((frame - [123, 116, 103]) / [59, 58, 57]).transpose(0, 3, 1, 2).astype(np.float32)
    assert_close(run(model, expected), run(result.model, by_the_config))
    with pytest.raises(prepfold.InputError, match="neither swaps channels"):
        prepfold.convert(model, target="rk3588", preprocess="vendor", **said)


def test_on_rknn_the_graph_stays_float_and_nchw():
    net = Net()
    nhwc = net.model(net.conv(net.op("Transpose", net.input([1, 24, 32, 3]), perm=[0, 3, 1, 2]), 3, 4))
    for mode in ("auto", "fold"):
        result = prepfold.convert(nhwc, target="rk3588", preprocess=mode, **IMAGENET, **CAMERA)
        assert result.inputs == {"image": "float32 [1, 3, 24, 32]"}
        assert "Transpose" not in ops(result.model)
        frame, expected = camera_frame([1, 3, 24, 32], **IMAGENET, **CAMERA)
        staged = through_the_stage(frame, result.settings.to_json())
        assert_close(run(nhwc, expected.transpose(0, 2, 3, 1)), run(result.model, staged))


def test_aipps_own_rounding_is_reported_apart():
    result = convert_faithfully(small_model(), target="ascend310", **IMAGENET, source_format="nv12", yuv="bt601-video")
    assert result.passes[-1].check.max_error < 1e-5
    assert 0.4 < result.vendor_rounding.pixel_levels < 1.5
    assert result.vendor_rounding.output_error > 1e-4


def test_wrong_settings_end_the_run(monkeypatch):
    monkeypatch.setitem(grammar.TO_RGB, "bt601-video", grammar.TO_RGB["bt601-full"])
    with pytest.raises(prepfold.VerificationError, match="pixel levels"):
        prepfold.convert(small_model(), target="ascend310", source_format="nv12", yuv="bt601-video")


def test_the_hardware_takes_yuv_of_a_dynamic_size():
    result = convert_faithfully(
        small_model(dynamic=True), [1, 3, 10, 14], target="ascend310p", source_format="nv12", yuv="bt601-full"
    )
    assert "noise, 102x68" in result.passes[-1].check.probes
