import json
from pathlib import Path

import pytest

from lm_eval_tasks import load_questions

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_notebook_goes_from_a_score_to_the_planted_layer(planted_files, monkeypatch):
    for name, path in zip(("JPDATES_MODEL", "JPDATES_QUESTIONS"), planted_files, strict=True):
        monkeypatch.setenv(name, str(path))
    names = {}
    for cell in json.loads((EXAMPLES / "probing.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    score = names["scored"]["results"][names["task"]]["date,flexible"]
    assert names["sweep"].by_layer["date"][0] == pytest.approx(score)
    assert names["sweep"].standouts == [2]
    for result in ("sweep", "study", "lens"):
        assert names[result]._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")


def test_each_famous_date_has_its_subject_in_its_question():
    questions = load_questions(EXAMPLES / "famous_dates.csv")
    assert len(questions) == 86
    assert all(question.asked_subject in question.text for question in questions)
