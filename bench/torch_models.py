"""Holds the .pt2 reader against torchvision's and timm's architectures, with random weights.

    ./dev bench torch_models [NAME...] [--core]

Each is exported with a dynamic batch, compiled for the cpu target, and run at two batch sizes.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import timm
import torch
import torchvision
from catalog import randomised
from torch.utils._pytree import tree_leaves
from torch_cases import check_case, save_case, summarise

# With the side of their images.
TORCHVISION = dict.fromkeys(["squeezenet1_1", "shufflenet_v2_x0_5", "mobilenet_v2", "mobilenet_v3_small"], 64)
TORCHVISION |= dict.fromkeys(["mnasnet0_5", "regnet_y_400mf", "efficientnet_b0", "googlenet", "densenet121"], 64)
TORCHVISION |= {
    "convnext_tiny": 64,
    "swin_v2_t": 64,
    "lraspp_mobilenet_v3_large": 65,
    "deeplabv3_mobilenet_v3_large": 65,
}
TIMM = dict.fromkeys(["resnest14d", "ghostnet_050", "tf_efficientnet_lite0", "nf_regnet_b0", "skresnet18"], 64)
TIMM |= dict.fromkeys(["res2net50_48w_2s", "poolformer_s12", "pvt_v2_b0", "xcit_nano_12_p16_224", "hgnetv2_b0"], 64)
TIMM |= dict.fromkeys(["edgenext_xx_small", "efficientvit_b0", "focalnet_tiny_srf", "convnextv2_atto"], 64)
TIMM |= dict.fromkeys(["vit_tiny_patch16_224", "levit_128s", "pit_ti_224", "coat_lite_tiny", "gmlp_ti16_224"], 224)
TIMM |= {"eva02_tiny_patch14_224": 224, "mobilevit_xxs": 96, "maxvit_pico_rw_256": 256, "lambda_resnet26t": 128}


def build(name: str) -> torch.nn.Module:
    if name in TIMM:
        return timm.create_model(name)
    is_segmenter = name in torchvision.models.list_models(torchvision.models.segmentation)
    return torchvision.models.get_model(name, **({"weights_backbone": None} if is_segmenter else {}))


@torch.no_grad()
def check(name: str, core: bool) -> tuple[str, str]:
    torch.manual_seed(0)
    model, side = randomised(build(name)).eval(), (TORCHVISION | TIMM)[name]
    images = [torch.randn(batch, 3, side, side) for batch in (2, 3)]
    program = torch.export.export(model, (images[0],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    with tempfile.TemporaryDirectory() as folder:
        runs = [([x], tree_leaves(model(x))) for x in images]
        save_case(Path(folder), program.run_decompositions() if core else program, runs)
        return check_case(Path(folder), target="cpu")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="by default all")
    parser.add_argument("--core", action="store_true", help="decompose to Core ATen before saving")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    verdicts: Counter[str] = Counter()
    for name in options.names or TORCHVISION | TIMM:
        verdict, detail = check(name, options.core)
        verdicts[verdict] += 1
        print(f"{verdict:9} {name} {detail}", flush=True)
    return summarise(verdicts)


if __name__ == "__main__":
    sys.exit(main())
