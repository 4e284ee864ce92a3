"""Four kinds of model that are no chain of 2-D layers, as PyTorch exports them, with random weights.

It needs `torch` and `torchvision`, and nothing of prepfold's.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torchvision.models import detection, mobilenet_v3_small, video
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign


def block(inputs: int, outputs: int, stride: int | tuple[int, int] = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


class Recognizer(nn.Module):
    """A CRNN: Convs, two bidirectional layers, and a class for each column."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(block(1, 16, 2), block(16, 32, 2), block(32, 64, (2, 1)), nn.MaxPool2d((4, 1)))
        self.lstm, self.classes = nn.LSTM(64, 48, 2, bidirectional=True), nn.Linear(96, 37)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.classes(self.lstm(self.features(image).squeeze(2).permute(2, 0, 1))[0])


class Memory(nn.Module):
    """A convolutional GRU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gates, self.new = (nn.Conv2d(2 * channels, count * channels, 3, padding=1) for count in (2, 1))

    def forward(self, x: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        state = state.expand_as(x)
        reset, update = self.gates(torch.cat([x, state], 1)).sigmoid().chunk(2, 1)
        return (1 - update) * state + update * self.new(torch.cat([x, reset * state], 1)).tanh()


class Matting(nn.Module):
    """With the inputs of Robust Video Matting: a frame, the states of the one before, and a ratio to shrink it by."""

    def __init__(self) -> None:
        super().__init__()
        features = mobilenet_v3_small().features
        self.early, self.late, self.up = features[:2], features[2:4], block(24 + 16, 16)
        self.memories, self.alpha = nn.ModuleList([Memory(24), Memory(16)]), nn.Conv2d(16, 1, 1)

    def forward(self, image: torch.Tensor, deep: torch.Tensor, shallow: torch.Tensor, ratio: torch.Tensor) -> tuple:
        early = self.early(_Shrink.apply(image, ratio))
        deep = self.memories[0](self.late(early), deep)
        grown = functional.interpolate(deep, scale_factor=2, mode="bilinear")
        shallow = self.memories[1](self.up(torch.cat([grown, early], 1)), shallow)
        return functional.interpolate(self.alpha(shallow), image.shape[2:], mode="bilinear").sigmoid(), deep, shallow


class _Shrink(torch.autograd.Function):
    @staticmethod
    def forward(context, image, ratio):
        return functional.interpolate(image, scale_factor=ratio.item(), mode="bilinear")

    @staticmethod
    def symbolic(g, image, ratio):
        empty, ones = (g.op("Constant", value_t=each) for each in (torch.zeros(0), torch.ones(2)))
        return g.op("Resize", image, empty, g.op("Concat", ones, ratio, ratio, axis_i=0), mode_s="linear")


def two_stage() -> nn.Module:
    backbone = nn.Sequential(block(3, 16, 2), block(16, 32, 2), block(32, 32, 2), block(32, 32, 2))
    backbone.out_channels = 32
    anchors, pooling = AnchorGenerator(((32, 64),), ((1.0,),)), MultiScaleRoIAlign(["0"], 7, 2)
    parts = {"rpn_anchor_generator": anchors, "box_roi_pool": pooling}
    return detection.FasterRCNN(backbone, 4, 160, 160, rpn_post_nms_top_n_test=30, box_score_thresh=0.2, **parts)


def clips() -> nn.Module:
    """Each of torchvision's three kinds of 3-D block."""
    kinds = video.resnet
    convs = [kinds.Conv3DSimple, kinds.Conv2Plus1D, kinds.Conv3DSimple, kinds.Conv3DNoTemporal]
    model = kinds.VideoResNet(kinds.BasicBlock, convs, [1, 1, 1, 1], kinds.BasicStem, num_classes=10)
    model.layer4, model.fc = nn.MaxPool3d(2), nn.Linear(256, 10)
    return model


def export(folder: Path, name: str, model: nn.Module, inputs: dict[str, torch.Tensor], **options) -> None:
    for layer in model.modules():  # Without statistics, values would fade from layer to layer.
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.momentum = 1
    if not isinstance(model, detection.FasterRCNN):
        model.train()(*inputs.values())
    arguments, path = tuple(inputs.values()), folder / f"{name}.onnx"
    torch.onnx.export(model.eval(), arguments, path, input_names=[*inputs], opset_version=17, dynamo=False, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    write = partial(export, folder)
    write("recognizer", Recognizer(), {"image": torch.rand(1, 1, 32, 100)})
    write("two_stage", two_stage(), {"image": torch.rand(1, 3, 160, 160)}, output_names=["boxes", "labels", "scores"])
    write("video", clips(), {"clip": torch.rand(1, 3, 8, 48, 48)}, output_names=["logits"])
    states = {"deep": torch.zeros(1, 1, 1, 1), "shallow": torch.zeros(1, 1, 1, 1)}
    dynamic = {"image": {2: "height", 3: "width"}} | {name: {n: f"{name}_{n}" for n in (1, 2, 3)} for name in states}
    inputs = {"image": torch.rand(1, 3, 256, 256), **states, "ratio": torch.tensor([0.5])}
    write("matting", Matting(), inputs, output_names=["alpha", "next_deep", "next_shallow"], dynamic_axes=dynamic)
