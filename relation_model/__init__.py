"""Places two events of a text on a time line, as two Gaussians, and names their order."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
