"""Labelled event pairs, and the one reader of the files that hold them."""

import json
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jpdates.errors import UserError
from jpdates.tables import read_table
from relation_model.events import marked_events
from relation_model.labels import read_label
from relation_model.spans import Span, check_spans, check_text, read_marked

SPLITS = ("train", "dev", "test", "unseen")
_SPAN = re.compile(r"[\[(]?\s*(-?\d+)(?:\.0+)?\s*[-–,;:、\s]\s*(-?\d+)(?:\.0+)?\s*[\])]?")


@dataclass(frozen=True)
class EventPair:
    text: str
    a: Span
    b: Span
    label: str
    place: str = field(default="", compare=False)  # File and line, for error messages.
    group: str = ""  # A group's pairs may err together. Without one, the text is the group.

    def __post_init__(self) -> None:
        check_text(self.text)
        check_spans(self.text, self.a, self.b)
        object.__setattr__(self, "label", read_label(self.label))

    def record(self) -> dict[str, Any]:
        record = {"text": self.text, "a": list(self.a), "b": list(self.b), "label": self.label}
        return record | {"group": self.group} if self.group else record


def corpus_path(split: str) -> Path:
    """The file of one of the shipped corpus's `SPLITS`."""
    return Path(__file__).parent / "data" / f"{split}.jsonl"


def read_pairs(source: str | Path) -> list[EventPair]:
    """Read JSON Lines, CSV or TSV, or a split of the shipped corpus by its name."""
    is_split = str(source) in SPLITS and not Path(source).is_file()
    path = corpus_path(str(source)) if is_split else source
    pairs = []
    for row in read_table(path, required=["text", "label"], optional=["a", "b", "group"]):
        label, group = row.text("label"), row.text("group")
        try:
            # The text is read as it stands: stripping it would shift the offsets.
            text, spans = locate_events(*(row.values.get(name) for name in ("text", "a", "b")))
            if spans is None or len(spans) != 2:
                raise ValueError(
                    "a pair needs the spans 'a' and 'b', or [ENT] before exactly two verbs."
                )
            place = f"{row.path}, line {row.line}"
            pairs.append(EventPair(text, spans[0], spans[1], label, place, group))
        except UserError:
            raise  # A missing extra is not this row's fault.
        except ValueError as error:
            raise row.error(str(error)) from error
    return pairs


def locate_events(text: Any, a: Any = None, b: Any = None) -> tuple[str, list[Span] | None]:
    """The plain text, and the events that its marks or spans give: None where it has neither."""
    if not isinstance(text, str):
        raise ValueError(f"'text' is {text!r:.40}, which is not text. Write it in double quotes.")
    check_text(text)
    plain, starts = read_marked(text)
    given = [value for value in (a, b) if value is not None and str(value).strip()]
    if starts and given:
        raise ValueError("the text has [ENT] marks as well as spans. Keep one or the other.")
    if starts:
        spans = marked_events(plain, starts)
        if any(not plain[start:end].strip() for start, end in spans):
            raise ValueError("an [ENT] has no word after it. Put each just before a verb.")
        return plain, spans
    if not given:
        return text, None
    spans = [_read_span("a", a), _read_span("b", b)]
    check_spans(text, *spans)
    _refuse_shifted(text[: spans[1][1]])
    return text, spans


def _refuse_shifted(text: str) -> None:
    """Editors add these without a trace, and nothing shows whether the offsets count them."""
    if text.startswith(" "):
        raise ValueError(
            "the text starts with a space, which its spans may or may not count. "
            "Remove it, and count from the first character."
        )
    if len(unicodedata.normalize("NFC", text)) < len(text):
        raise ValueError(
            "the text has decomposed characters (NFD, が as か and ゛), which its spans may count "
            "once or twice. Save it in NFC, and count each once."
        )


def _read_span(name: str, value: Any) -> Span:
    spelling = json.dumps(value, default=int) if isinstance(value, list | tuple) else str(value)
    match = _SPAN.fullmatch(unicodedata.normalize("NFKC", spelling).replace('"', "").strip())
    if match is None:
        raise ValueError(f"span {name} is {value!r}. Write two character offsets, such as [3, 8].")
    return int(match[1]), int(match[2])
