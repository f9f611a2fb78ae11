"""The benchmark: questions, prompts, answer reading, scores and reports."""

from typing import Any


def __getattr__(name: str) -> Any:
    # The plugin imports this package whenever Python starts, so even the lazy loader waits.
    if name.startswith("__") and name != "__all__":
        raise AttributeError(name)
    import lazy_loader

    find, _, public_names = lazy_loader.attach_stub(__name__, __file__)
    globals().update(__getattr__=find, __all__=public_names)
    return public_names if name == "__all__" else find(name)


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
