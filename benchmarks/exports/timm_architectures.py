"""More architectures from timm, small and with random weights.

Rules were written from those under `seen`; the others were held out in turn.
It needs `torch` and `timm`, and nothing of prepfold's.
"""

import argparse
from pathlib import Path

import timm
import torch

_TWO, _STAGES = {"depth": 2}, {"depths": (1, 1, 1, 1)}
SEEN = {
    "edgenext_xx_small": {"depths": (1, 2, 2, 2)},
    "efficientformer_l1": {"depths": (1, 1, 1, 2)},
    "xcit_nano_12_p16_224": _TWO,
    "levit_128s": {},
    "pit_ti_224": {"depth": (1, 1, 1)},
    "tiny_vit_5m_224": _STAGES,
    "efficientvit_b0": {},
    "poolformerv2_s12": {},
    "nf_regnet_b0": {},
    "coatnet_pico_rw_224": _STAGES,
    "cait_xxs24_224": _TWO,
    "ghostnetv2_100": {},
}
FIRST = {
    "fastvit_sa12": {"layers": (1, 1, 1, 1)},
    "swiftformer_xs": {},
    "maxvit_pico_rw_256": _STAGES,
    "davit_tiny": _STAGES | {"embed_dims": (32, 64, 128, 256), "num_heads": (1, 2, 4, 8)},
    "crossvit_9_240": {},
    "gmlp_ti16_224": {},
    "convit_tiny": {"depth": 3, "local_up_to_layer": 2},
    "twins_pcpvt_small": _STAGES,
    "mobilevitv2_050": {},
    "efficientformerv2_s0": {"depths": (1, 1, 2, 3)},
    "visformer_tiny": {"depth": (1, 1, 1)},
    "deit3_small_patch16_224": _TWO,
}
SECOND = {
    "mixer_s32_224": {},
    "pvt_v2_b0": _STAGES,
    "coat_lite_tiny": {"serial_depths": (1, 1, 1, 1)},
    "nextvit_small": {"depths": (1, 2, 5, 1)},
    "hiera_tiny_224": {"stages": (1, 1, 1, 1)},
    "efficientvit_m0": {},
}


def export(name: str, settings: dict, path: Path) -> None:
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=10, **settings).eval()
    with torch.no_grad():  # Fresh biases and scales are all 0 or 1, and exporters and compilers would drop them.
        for weights in model.parameters():
            weights += 0.02 * torch.randn_like(weights)
    image = torch.rand(1, *model.default_cfg["input_size"])
    torch.onnx.export(model, (image,), path, input_names=["image"], opset_version=17, dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for group, architectures in (("seen", SEEN), ("first", FIRST), ("second", SECOND)):
        (folder / group).mkdir(parents=True, exist_ok=True)
        for name, settings in architectures.items():
            export(name, settings, folder / group / f"{name}.onnx")
