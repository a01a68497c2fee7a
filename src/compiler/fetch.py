"""Asks the Hugging Face Hub for hub.cc, which starts it: fetch.py OWNER/NAME[@REVISION] EXCHANGE.json

The file holds the names to fetch, and is given their folder. If it holds null, it is given the repository's names.
"""

import glob
import json
import os
import sys
from pathlib import Path

# The parent reads a failure's message from here.
REPORT_DESCRIPTOR = 3
LONGEST_MESSAGE = 2048


def answer(model: str, files: list[str] | None) -> object:
    import huggingface_hub

    repository, _, revision = model.partition("@")
    if files is None:
        return huggingface_hub.list_repo_files(repository, revision=revision or None)
    patterns = list(map(glob.escape, files))
    return huggingface_hub.snapshot_download(repository, revision=revision or None, allow_patterns=patterns)


def main(model: str, exchange: Path) -> str:
    """Returns what went wrong, if anything did."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        exchange.write_text(json.dumps(answer(model, json.loads(exchange.read_bytes()))))
    except ModuleNotFoundError as missing:
        return f"{sys.executable} has no {missing.name}; install it with: pip install 'cleave-ml[hub]'"
    except Exception as error:
        return str(error) or type(error).__name__
    return ""


if __name__ == "__main__" and (fault := main(sys.argv[1], Path(sys.argv[2]))):
    os.write(REPORT_DESCRIPTOR, fault.encode()[:LONGEST_MESSAGE])
    sys.exit(1)
