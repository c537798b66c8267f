"""Exact multi-instance multi-label learning on JAX: bags have labels, and instances get them."""

import lazy_loader

__version__ = "0.1.0"

# `__init__.pyi` lists the names. Each loads on first use, so `mimljax inspect` never waits for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("vision")  # It needs an extra, and `import *` must work without that.
