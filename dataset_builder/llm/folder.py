"""The folder that a run works in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from jpdates.errors import UserError
from jpdates.files import cannot_write


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Keeps a second run out, since two would pay twice and damage the stored replies."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout as error:
            raise UserError(f"{folder}: another run is working here. Let it finish.") from error
        except OSError as error:
            raise cannot_write(folder, error) from error
        yield
