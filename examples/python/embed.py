"""Embeds sentences with MiniLM, and prints how alike each is to the first.

pip install huggingface_hub 'tokenizers<1'
python embed.py "A cat sits on the mat" "A kitten rests on a rug" "Interest rates rose"
"""

import argparse
from pathlib import Path

import cleave
import numpy as np
from cleave import ops
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(session: cleave.Session, sentences: list[str]) -> np.ndarray:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    ids, mask = np.array([one.ids for one in encoded]), np.array([one.attention_mask for one in encoded])
    outputs = session.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = ops.matmul(mask[:, None].astype(np.float32), outputs["last_hidden_state"])[:, 0]
    return ops.op("LpNormalization", sums)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--model", type=Path, default=Path("minilm.cleave.onnx"), help="compiled on first use")
    arguments = parser.parse_args()
    if not arguments.model.exists():
        cleave.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), arguments.model)

    vectors = embed(cleave.Session(arguments.model), arguments.sentences)
    for sentence, likeness in zip(arguments.sentences, vectors @ vectors[0], strict=True):
        print(f"{likeness:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
