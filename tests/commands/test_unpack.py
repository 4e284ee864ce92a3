from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support import noise, save_picture

import prepfold
from models.net import Net


def model_of(shape=(1, 3, 20, 30)):
    net = Net(11)
    return net.model(net.conv(net.input(shape), shape[1], 4))


@pytest.fixture
def pixels(cli):
    onnx.save(model_of(), "model.onnx")
    return save_picture("in.png", 30, 20)


def test_unpack_finds_the_stride_and_reads_ascends_blocks(pixels):
    np.pad(pixels, ((0, 0), (0, 2), (0, 0))).tofile("strided.bin")
    assert prepfold.unpack("strided.bin", "back.png", shape="1,3,20,30", layout="nhwc", dtype="uint8").w_stride == 32
    assert np.array_equal(np.asarray(Image.open("back.png")), pixels)
    np.pad(pixels, ((0, 0), (0, 0), (0, 13))).astype(np.float16).tofile("c0.bin")
    assert np.array_equal(
        prepfold.unpack("c0.bin", shape=(1, 3, 20, 30), layout="nc1hwc0", dtype="float16").array[0],
        pixels.transpose(2, 0, 1),
    )


def test_the_header_of_an_npy_dump_is_not_taken_for_padding(cli):
    np.save("dump.npy", x := noise(1, 4, 4, 4))
    unpacked = prepfold.unpack("dump.npy", shape=x.shape, layout="nhwc", dtype="float32")
    assert np.array_equal(unpacked.array, x.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("actual", ["float32", "float16"])
@pytest.mark.parametrize(("shape", "layout"), [("1,4,4,4", "nchw"), ("1,4,3,5", "nhwc"), ("1,4,4,4", "nc1hwc2")])
def test_a_wider_type_is_not_taken_for_padding(cli, actual, shape, layout):
    noise(*map(int, shape.split(","))).astype(actual).tofile("dump.bin")
    with pytest.raises(prepfold.InputError, match=actual):
        prepfold.unpack("dump.bin", shape=shape, layout=layout, dtype="int8")


@pytest.mark.parametrize("said", [{"w_stride": 16}, {"attributes": "w_stride = 0, size_with_stride=64"}])
def test_wide_padding_is_read_once_it_is_confirmed(cli, said):
    (stored := np.arange(64, dtype=np.int8).reshape(1, 1, 4, 16)).tofile("dump.bin")
    unpacked = prepfold.unpack("dump.bin", shape="1,1,4,4", layout="nchw", dtype="int8", **said)
    assert np.array_equal(unpacked.array, stored[..., :4])


@pytest.mark.parametrize("name", ["dump.npy", "dump.bin"])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(np.float32(200.5), "int8"), (np.uint8(200), "int8"), (np.float32("nan"), "int16"), (np.float32(1e6), "float16")],
)
def test_an_npy_dump_is_cast_only_where_its_values_stay(cli, name, value, dtype):
    def unpacked(value):
        with Path(name).open("wb") as file:
            np.save(file, np.full((1, 1, 4, 4), value))
        return prepfold.unpack(name, shape="1,1,4,4", layout="nchw", dtype=dtype).array

    with pytest.raises(prepfold.InputError, match=f"holds {value.dtype} values"):
        unpacked(value)
    assert (unpacked(value.dtype.type(100)) == 100).all()


@pytest.mark.parametrize("said", [{"w_stride": -1}, {"w_stride": 2.5}, {"w_stride": 2}, {"block": -4}])
def test_a_stride_or_block_that_cannot_be_is_named(cli, said):
    np.zeros(64, np.int8).tofile("dump.bin")
    with pytest.raises(prepfold.InputError, match=r"--w-stride|--block"):
        prepfold.unpack("dump.bin", shape="1,4,4,4", layout="nc1hwc2", dtype="int8", **said)


@pytest.mark.parametrize(
    "field", ["w_stride = -1", "size_with_stride=-600", "dims=[1,1,20,30,-4]", f"zp={10**400}"], ids=range(4)
)
def test_attributes_out_of_range_are_refused_by_pack_and_unpack(pixels, field):
    line = f"fmt=NHWC, type=INT8, scale=0.5, {field}"
    with pytest.raises(prepfold.InputError, match="out of range"):
        prepfold.pack("model.onnx", "in.png", "in.bin", native=True, attributes=line, divisor=255, target="rk3588")
    with pytest.raises(prepfold.InputError, match="out of range"):
        prepfold.unpack("in.png", shape="1,3,20,30", attributes=line)
