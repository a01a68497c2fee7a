"""Runs a command with a software Vulkan driver, on which ONNX Runtime's WebGPU provider computes without a GPU."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "cmake"))
import deps

# Older releases of Mesa lack features that the provider asks for.
PACKAGES = ["mesa-lavapipe ==26.2.3", "libvulkan-loader 1.4.*"]

if __name__ == "__main__":
    driver = deps.environment(PACKAGES)
    (description,) = driver.glob("share/vulkan/icd.d/lvp_icd*.json")
    libraries = [str(driver / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    os.environ.update(
        LD_LIBRARY_PATH=os.pathsep.join(libraries),
        ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER="1",
        VK_ICD_FILENAMES=str(description),
    )
    os.environ.setdefault("XDG_RUNTIME_DIR", str(deps.CACHE))
    os.execvp(sys.argv[1], sys.argv[1:])
