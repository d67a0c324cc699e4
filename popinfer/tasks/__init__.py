"""Configs, the tasks that they define, and their execution in an output directory."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
