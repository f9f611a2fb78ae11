"""The text fields of a structured reply."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field


def _one_line(text: str) -> str:
    """Without line breaks and the control characters that a workbook cannot hold."""
    return re.sub(r"[\x00-\x20\x7f\ufffe\uffff]+", " ", text).strip()


# Every text is bounded, or a small local model may write until its context is full.
Short = Annotated[str, Field(max_length=150), AfterValidator(_one_line)]
Long = Annotated[str, Field(max_length=300), AfterValidator(_one_line)]
