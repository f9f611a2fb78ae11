from functools import cache

import pytest

from lm_eval_tasks.questions import read_question_file
from lm_eval_tasks.tasks.catalogue import DATA_FOLDER


@pytest.fixture(autouse=True, scope="session")
def read_shipped_questions_once():
    """Hundreds of tests build a shipped task, only to ask a few of its questions."""
    read_once = cache(read_question_file)

    def read(path, *options):
        reader = read_once if path.parent == DATA_FOLDER else read_question_file
        return list(reader(path, *options))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lm_eval_tasks.tasks.base.read_question_file", read)
        yield


@pytest.fixture(autouse=True, scope="session")
def skip_environment_survey():
    """lm-eval runs `pip list` after each evaluation, which takes longer than these tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)
        yield
