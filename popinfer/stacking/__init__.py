"""Combining neutron-star events: the problem that a `Combiner` is given, and its building blocks."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
