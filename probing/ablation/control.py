"""Questions with no dates in them. A layer that they need too is not specially about dates."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from jpdates.errors import UserError
from jpdates.tables import read_table
from probing.engine.base import Scored
from probing.text.asking import Asker, encode
from probing.text.dates import answer_opening

SHIPPED = Path(__file__).with_name("control.jsonl")  # Model-written.
FEWEST_CONTROLS = 5


class Control(NamedTuple):
    question: str
    scored: Scored


def load_controls(asker: Asker, languages: Collection[str], path: Path = SHIPPED) -> list[Control]:
    """Each is asked as a date question is, and every token of its answer is scored."""
    tokenizer = asker.model.tokenizer
    controls = []
    for row in read_table(path, ["question", "answer"], ["language"]):
        question, answer = row.text("question"), row.text("answer")
        if not question or not answer:
            raise row.error("a control needs a question and an answer. Write both, or delete it.")
        language = row.text("language") or min(languages)
        if language in languages:
            prompt = asker.wrap(question)
            opening = answer_opening(prompt, language)
            start = encode(tokenizer, (prompt + opening).removesuffix(" ")).input_ids
            answer = " " * (prompt + opening).endswith(" ") + answer
            tokens = start + tokenizer.encode(answer, add_special_tokens=False)
            scored = Scored(tokens, range(len(start), len(tokens)))
            controls.append(Control(question, scored))
    if len(controls) < FEWEST_CONTROLS:
        raise UserError(
            f"{path}: {len(controls)} controls in {' or '.join(sorted(languages))}. "
            f"Write {FEWEST_CONTROLS} or more."
        )
    return controls
