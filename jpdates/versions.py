"""The library versions that are saved with each result."""

from importlib.metadata import version


def package_versions(*names: str) -> dict[str, str]:
    """The installed versions of this project and of the named distributions."""
    return {name: version(name) for name in ("jp-event-dates", *names)}
