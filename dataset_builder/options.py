"""The options that several `jpdates data` commands share."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from dataset_builder.llm.endpoint import DEFAULT_BASE_URL, URL_VARIABLE, Endpoint

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
POSITIVE = click.IntRange(min=1)


def read_years(text: str) -> list[int]:
    chosen: set[int] = set()
    for piece in re.split("[,、]", unicodedata.normalize("NFKC", text)):
        span = re.fullmatch(r" *([12]\d{3})(?: *[-–~〜] *([12]\d{3}))? *", piece)
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise click.BadParameter(f"{piece!r} is no year or range. Example: 1995-2022,2025")
        chosen.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return sorted(chosen)


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


page_options = _together(
    click.option(
        "--years",
        type=read_years,
        metavar="YEARS",
        help="Only these years' pages, as in 1995-2022.",
    ),
    click.option("--world", is_flag=True, help="Also read the worldwide 「YYYY年」 pages."),
)

client_options = _together(
    click.option("--out", type=PATH, required=True, help="The folder. Give it again to resume."),
    click.option(
        "--base-url",
        default=DEFAULT_BASE_URL,
        envvar=URL_VARIABLE,
        show_envvar=True,
        help="Any OpenAI-compatible endpoint. The key is read from OPENAI_API_KEY.",
    ),
    click.option("--model", default=Endpoint.model, help="It must support structured outputs."),
    click.option("--dry-run", is_flag=True, help="Count requests and tokens, and send nothing."),
    click.option(
        "--concurrency",
        type=click.IntRange(1, 512),
        default=Endpoint.concurrency,
        help="Requests under way at once.",
    ),
    click.option(
        "--retries",
        type=click.IntRange(min=0),
        default=Endpoint.retries,
        help="For each request, after a rate limit, server error or time-out.",
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 86400, min_open=True),
        default=Endpoint.timeout,
        help="Seconds to wait for a reply.",
    ),
    click.option("--max-tokens", type=POSITIVE, help="A cap on each reply, thinking included."),
)
