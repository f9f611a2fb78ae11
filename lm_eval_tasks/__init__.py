"""The benchmark: questions, prompts, answer reading, scores and reports."""

# The plugin imports this package whenever Python starts, so even the lazy loader waits for a use.


def __getattr__(name: str) -> object:
    if name.startswith("__") and name != "__all__":
        raise AttributeError(name)
    _attach()
    return globals()[name] if name in globals() else __getattr__(name)


def __dir__() -> list[str]:
    _attach()
    return __dir__()


def _attach() -> None:
    """Replaces the two functions above with the lazy loader's."""
    import lazy_loader

    attached = lazy_loader.attach_stub(__name__, __file__)
    globals().update(zip(("__getattr__", "__dir__", "__all__"), attached, strict=True))
