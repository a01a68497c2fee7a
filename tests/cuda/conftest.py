"""`./dev test cuda`: ONNX Runtime's real CUDA provider, over a runtime that computes nothing.

That shows crashes, refusals, placement and the arguments of launches, and never values or speed.
`./dev test gpu` checks the values of the same results on a real GPU, and skips the tests that need the mock.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from installation import RELEASES, Installation, install
from provider import Provider

sys.path.append(str(Path(__file__).parent.parent))
from support import HAS_A_GPU

collect_ignore = [] if HAS_A_GPU else ["test_answers.py"]


@pytest.fixture(scope="session")
def installations() -> list[Installation]:
    if HAS_A_GPU:
        pytest.skip("it needs the mock")
    return [install(release) for release in RELEASES]


def providers_with(installations: list[Installation], capability: int) -> Iterator[list[Provider]]:
    providers = [Provider(installation, capability) for installation in installations]
    yield providers
    for provider in providers:
        provider.close()


@pytest.fixture(scope="session")
def providers(installations: list[Installation]) -> Iterator[list[Provider]]:
    """Each release on an A100, the oldest first."""
    yield from providers_with(installations, 80)


@pytest.fixture(scope="session")
def old_gpus(installations: list[Installation]) -> Iterator[list[Provider]]:
    """Each release on a T4, which has no flash attention and so reaches other kernels."""
    yield from providers_with(installations, 75)
