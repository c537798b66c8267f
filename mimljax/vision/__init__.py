"""Photos to bags of windows, and classes back to boxes."""

import importlib.util

if not all(map(importlib.util.find_spec, ["PIL", "skimage", "safetensors", "huggingface_hub"])):
    raise ModuleNotFoundError(
        'Photos need the vision extra. Install it in a clone with: pip install ".[vision]"',
        name=__name__,
    )

from mimljax.vision.findings import Findings, Found, Truth
from mimljax.vision.objects import ObjectDiscovery

__all__ = ["Findings", "Found", "ObjectDiscovery", "Truth"]
