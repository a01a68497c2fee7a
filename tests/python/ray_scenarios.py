"""Run by test_manifests.py, in a network namespace that has only loopback."""

import fcntl
import os
import signal
import socket
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest


def bring_loopback_up():
    set_flags, up = 0x8914, 1
    assert [name for _, name in socket.if_nameindex() if name != "lo" and is_up(name)] == []
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def is_up(interface):
    get_flags = 0x8913
    with socket.socket() as handle:
        return (
            struct.unpack("16sH22x", fcntl.ioctl(handle, get_flags, struct.pack("16s24x", interface.encode())))[1] & 1
        )


def check(manifest):
    import cleave
    from cleave.ray import Pipeline

    feeds = [{"x": np.random.default_rng(seed).standard_normal((3, 64), np.float32)} for seed in range(12)]
    expected = [cleave.Session(manifest).run(feed)["y"] for feed in feeds]
    with Pipeline(manifest, threads=1) as pipeline:
        pids = pipeline.worker_pids()
        assert len(set(pids)) == 3
        submitted = []

        def feeds_with_a_kill():
            for feed in feeds:
                submitted.append(feed)
                if len(submitted) == 6:
                    os.kill(pids[1], signal.SIGKILL)
                yield feed

        results = pipeline.map(feeds_with_a_kill())
        first = next(results)
        assert len(submitted) == 4
        np.testing.assert_array_equal([result["y"] for result in [first, *results]], expected)
        assert pipeline.worker_pids()[1] != pids[1]
        with pytest.raises(cleave.Error, match="x"):
            pipeline.run({"x": np.zeros((3, 5), np.float32)})
        np.testing.assert_array_equal(pipeline.run(feeds[0])["y"], expected[0])

    with Pipeline(manifest, retries=0, threads=1) as pipeline:
        os.kill(pipeline.worker_pids()[0], signal.SIGKILL)
        with pytest.raises(cleave.Error):
            pipeline.run(feeds[0])
    next(Path(manifest).parent.glob("*.s1.*.onnx")).unlink()
    with pytest.raises(cleave.Error, match="s1"):
        Pipeline(manifest)


def check_once(manifest):
    """The first segment's worker is killed, so a request that needs it again fails."""
    import cleave
    from cleave.ray import Pipeline

    random = np.random.default_rng(0)
    context = random.standard_normal((3, 64), np.float32)
    session = cleave.Session(manifest)

    def assert_right(pipeline):
        feed = {"x": random.standard_normal((3, 64), np.float32), "context": context}
        np.testing.assert_array_equal(pipeline.run(feed)["y"], session.run(feed)["y"])

    with Pipeline(manifest, retries=0, threads=1) as pipeline:
        assert_right(pipeline)
        context += 1
        assert_right(pipeline)
        os.kill(pipeline.worker_pids()[0], signal.SIGKILL)
        context = context.copy()
        assert_right(pipeline)
        context += 1
        with pytest.raises(cleave.Error):
            assert_right(pipeline)


if __name__ == "__main__":
    bring_loopback_up()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray's sockets need a short path.
        ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=folder)
        try:
            check(sys.argv[1])
            check_once(sys.argv[2])
        finally:
            ray.shutdown()
