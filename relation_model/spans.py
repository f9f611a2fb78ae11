"""Stretches of text: character offsets, and the paper's `[ENT]` marks."""

import re

Span = tuple[int, int]

# Far above what any encoder takes, and within the 49,149 bytes that GiNZA's tokenizer takes.
MAX_CHARACTERS = 10_000

# The paper prints a space on either side of the mark. Between Latin words, one space is text.
_MARK = re.compile(r"([ 　]*)[\[［](?:ENT|ＥＮＴ)[\]］][ 　]*", re.IGNORECASE)


def overlaps(first: Span, second: Span) -> bool:
    return max(first[0], second[0]) < min(first[1], second[1])


def read_marked(marked: str) -> tuple[str, list[int]]:
    """Remove the `[ENT]` marks; return the text and the offset of each marked verb in it.

    >>> read_marked("ご飯を [ENT] 食べてから、宿題を [ENT] 始めた。")
    ('ご飯を食べてから、宿題を始めた。', [3, 12])
    """
    text, *rest = _MARK.split(marked)
    starts = []
    for space, following in zip(rest[::2], rest[1::2], strict=True):
        if space and text and following and text[-1].isascii() and following[0].isascii():
            text += " "
        starts.append(len(text))
        text += following
    return text, starts


def check_text(text: str) -> None:
    """Raise ValueError for a text that no tokenizer could take."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"the text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            "Keep only the sentences around the events."
        )
    if broken := re.search(r"[\x00\ud800-\udfff]", text):
        raise ValueError(f"the text holds the broken character {broken[0]!r}. Remove it.")


def check_spans(text: str, a: Span, b: Span) -> None:
    """Raise ValueError unless `a` and `b` are two stretches of `text`, `a` first."""
    for name, (start, end) in (("a", a), ("b", b)):
        if start < 0 or end > len(text) or start >= len(text):
            raise ValueError(
                f"span {name} [{start}, {end}] lies outside the text of {len(text)} characters. "
                "Count characters from 0, not bytes or tokens."
            )
        if not text[start:end].strip():
            raise ValueError(f"span {name} [{start}, {end}] is empty. Give [start, end).")
    if a[1] > b[0]:
        raise ValueError(
            f"span a {list(a)} does not end before span b {list(b)} starts. "
            "A is the event that comes first in the text."
        )
