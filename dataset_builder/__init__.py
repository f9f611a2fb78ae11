"""From Wikipedia to screened questions, and from Allen's relations to event pairs."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
