"""Population inference from gravitational-wave events.

Each name is imported on first use, so `import popinfer` is fast.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
