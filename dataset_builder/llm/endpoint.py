"""Where requests go. The key is not a setting: it is read when a request is made."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from jpdates.errors import UserError

DEFAULT_BASE_URL = "https://api.openai.com/v1"
# The papers used gpt-4o, which is being shut down.
DEFAULT_MODEL = "gpt-5.5"
KEY_VARIABLE = "OPENAI_API_KEY"
URL_VARIABLE = "OPENAI_BASE_URL"


@dataclass(frozen=True)
class Endpoint:
    # As in the SDK, or a key that is meant for another service would go to OpenAI.
    base_url: str = field(default_factory=lambda: os.environ.get(URL_VARIABLE) or DEFAULT_BASE_URL)
    model: str = DEFAULT_MODEL
    concurrency: int = 32
    retries: int = 4
    timeout: float = 600
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.base_url)
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_url = False
        if not is_url or not self.base_url.isprintable():
            raise UserError("--base-url is not an address. Example: http://127.0.0.1:8080/v1")
        if parts.username or parts.password or parts.query:
            raise UserError(f"--base-url holds a login or a query. Put the key in {KEY_VARIABLE}.")

    @property
    def host(self) -> str:
        """Without the port, which a local server may change from one start to the next."""
        return urlsplit(self.base_url).hostname or ""


def read_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key:
        raise UserError(
            f"{KEY_VARIABLE} is not set. Run `export {KEY_VARIABLE}=...` with your key, or with "
            "any word for a local server that needs none. --dry-run needs no key."
        )
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{KEY_VARIABLE} holds a character that no key has. Copy the key again.")
    return key
