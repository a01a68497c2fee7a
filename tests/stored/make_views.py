"""Made the model of this folder whose Chain has views among its steps. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

if __name__ == "__main__":
    layers = " ".join(f"c{i} = Conv(x{i}, w{i}) x{i + 1} = Relu(c{i})" for i in range(1, 6))
    model = make_model(
        f"""(float[N,1,24,24] x) => (float[N,5] y) {{
            x1 = Conv<pads=[1,1,1,1]>(x, first)
            {layers}
            pooled = GlobalAveragePool(x6)
            flat = Flatten(pooled)
            y = MatMul(flat, head)
        }}""",
        first=noise(24, 1, 3, 3),
        head=noise(24, 5),
        **{f"w{i}": noise(24, 24, 1, 1, seed=i) / 4 for i in range(1, 6)},
    )
    feed = {"x": noise(2, 1, 24, 24)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(model, Path(folder) / "views.onnx")
        cleave("compile", source, "-o", HERE / "views.onnx")
        np.savez(HERE / "views.npz", expected=run_model(source, feed)[0], **feed)
