"""Names what is in a photo, with ResNet-50.

pip install timm
python classify.py photo.jpg
"""

import argparse
from pathlib import Path

import cleave
import numpy as np
import timm
import torch
from cleave import ops
from PIL import Image, ImageOps
from timm.data import ImageNetInfo

SIDE = 224


def compile_resnet(path: Path) -> None:
    """The result takes bytes from 0 to 255: the normalisation is baked in."""
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    program = torch.export.export(model, (torch.zeros(1, 3, SIDE, SIDE),))
    mean, deviation = ([255 * value for value in model.pretrained_cfg[key]] for key in ("mean", "std"))
    cleave.compile(program, path, mean=mean, scale=deviation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--model", type=Path, default=Path("resnet50.cleave.onnx"), help="compiled on first use")
    arguments = parser.parse_args()
    if not arguments.model.exists():
        compile_resnet(arguments.model)

    photo = ImageOps.exif_transpose(Image.open(arguments.photo)).convert("RGB")
    square = np.asarray(ImageOps.fit(photo, (min(photo.size),) * 2), np.float32).transpose(2, 0, 1)[None]
    session = cleave.Session(arguments.model)
    (logits,) = session.run({"x": ops.interpolate(square, SIDE, mode="bicubic", antialias=True)}).values()
    for share, label in zip(*ops.top_k(ops.op("Softmax", logits[0]), 5), strict=True):
        print(f"{share:6.1%}  {ImageNetInfo().index_to_description(int(label))}")


if __name__ == "__main__":
    main()
