"""Chats with a language model in a folder for onnxruntime-genai, such as one that cleave has compiled.

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -p fp32 -e cpu -o chat
    cleave compile chat -o chat-fast --precision int4 --data notes.txt
    python chat.py chat-fast

Nothing here knows of cleave: the folder has the kernel library, and its config names it.
"""

import argparse
import json
import os
import sys
import time

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime_genai as genai


def answer(model: genai.Model, tokeniser: genai.Tokenizer, messages: list[dict[str, str]], most_tokens: int) -> str:
    """Prints the answer as it is generated, and returns it."""
    prompt = tokeniser.encode(tokeniser.apply_chat_template(json.dumps(messages), add_generation_prompt=True))
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=len(prompt) + most_tokens)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(prompt)

    stream = tokeniser.create_stream()
    pieces = []
    start = time.perf_counter()
    while True:
        generator.generate_next_token()
        if generator.is_done():
            break
        pieces.append(stream.decode(generator.get_next_tokens()[0]))
        print(pieces[-1], end="", flush=True)
    print(flush=True)
    print(f"[{len(pieces) / (time.perf_counter() - start):.0f} tokens a second]", file=sys.stderr)
    return "".join(pieces)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer")
    arguments = parser.parse_args()
    model = genai.Model(arguments.folder)
    tokeniser = genai.Tokenizer(model)
    messages = []
    print("Type a message, or Ctrl-D to end.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        messages.append({"role": "assistant", "content": answer(model, tokeniser, messages, arguments.tokens)})


if __name__ == "__main__":
    main()
