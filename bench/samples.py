"""Real inputs for the zoo's trained models, in two parts that share nothing: one to calibrate on, one to measure on.

Photographs are crops of scikit-image's and scikit-learn's samples. Text is the prose of Python's own help topics.
Speech is that text spoken by espeak-ng.
"""

import subprocess
import tempfile
from pydoc_data.topics import topics

import numpy as np

Feed = dict[str, np.ndarray]
TOKENISERS = {
    "bert-base": ("google-bert/bert-base-uncased", 128),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", 256),
}
NORMALISATION = {"resnet50": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), "vit-base": ([0.5] * 3, [0.5] * 3)}


def prose(part: str) -> list[str]:
    texts = [" ".join(text.split()) for _, text in sorted(topics.items()) if len(text) > 2500]
    return texts[part == "test" :: 2]


def photos(part: str, count: int, mean: list[float], deviation: list[float]) -> list[np.ndarray]:
    from PIL import Image
    from skimage import data
    from sklearn.datasets import load_sample_image

    if part == "test":
        pictures = [data.chelsea(), data.rocket(), load_sample_image("china.jpg")]
    else:
        pictures = [data.astronaut(), data.coffee(), load_sample_image("flower.jpg")]
    random, crops = np.random.default_rng(0), []
    for index in range(count):
        picture = pictures[index % len(pictures)]
        side = int(min(picture.shape[:2]) * random.uniform(0.6, 1))
        top, left = (random.integers(0, size - side + 1) for size in picture.shape[:2])
        crop = Image.fromarray(picture[top : top + side, left : left + side]).resize((224, 224))
        crops.append(((np.asarray(crop) / 255 - mean) / deviation).transpose(2, 0, 1)[None].astype(np.float32))
    return crops


def mel(text: str) -> np.ndarray:
    from scipy.io import wavfile
    from scipy.signal import resample_poly
    from transformers import WhisperFeatureExtractor

    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-w", file.name, "--", text[200:600]], check=True)
        rate, sound = wavfile.read(file.name)
    sound = resample_poly(sound / 32768, 16000, rate)
    return WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np")["input_features"]


def samples(model: str, part: str, count: int) -> list[Feed]:
    """`part` is "calibration" or "test"."""
    if model in NORMALISATION:
        return [{"image": crop} for crop in photos(part, count, *NORMALISATION[model])]
    if model == "whisper-encoder":
        return [{"mel": mel(text)} for text in prose(part)[:count]]
    from transformers import AutoTokenizer

    repo, tokens = TOKENISERS[model]
    tokeniser = AutoTokenizer.from_pretrained(repo)
    encoded = (tokeniser(text, return_tensors="np", truncation=True, max_length=tokens) for text in prose(part)[:count])
    return [{name: ids[name].astype(np.int64) for name in ("input_ids", "attention_mask")} for ids in encoded]
