"""The pipeline against a real OpenAI-compatible server, with a model that writes poor questions."""

import datetime
import re
import shutil
import subprocess
import time

import pytest

from dataset_builder import Client, Endpoint
from dataset_builder.questions.records import Candidate, Part, load_build
from dataset_builder.screening.screen import screen
from dataset_builder.wikipedia.events import Event
from lm_eval_tasks import Question
from lm_eval_tasks.questions import FAME_LEVELS
from tests.dataset_builder.exports import year_export

pytestmark = pytest.mark.skipif(
    shutil.which("llama-server") is None,
    reason="llama-server is not on PATH. .ci/run installs llama.cpp from conda-forge.",
)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    from tests.dataset_builder.smollm_gguf import write_gguf

    folder = tmp_path_factory.mktemp("llama")
    write_gguf(folder / "smollm.gguf")
    # Without AVX, as in conda-forge's build, plain attention and a float32 cache are faster.
    options = "-m smollm.gguf -c 2048 -t 1 -np 1 -fa off -ctk f32 -ctv f32 --temp 0"
    command = ["llama-server", *options.split(), "--host", "127.0.0.1", "--port", "0"]
    log = folder / "server.log"
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, stderr=file) as server:
        try:
            deadline = time.monotonic() + 120
            while not (ready := re.search(r"listening on (\S+)\n", log.read_text())):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"{ready[1]}/v1"
        finally:
            server.kill()


def test_a_poor_question_is_written_and_screened_out(llama, jpdates, tmp_path, out, records):
    export = year_export(tmp_path / "pages.xml", ["[[9月2日]] - [[野田内閣]]が発足。"])
    command = ["data", "build", export, "--out", out, "--base-url", llama, "--max-tokens", 400]
    result = jpdates(*command)
    assert result.exit_code == 0, result.output
    replies = records("replies.jsonl")
    assert {reply["prompt"] for reply in replies[1:] if not reply["fault"]} >= {"split", "ask"}
    candidates = load_build(out).candidates
    assert {candidate.question.date for candidate in candidates} == {datetime.date(2011, 9, 2)}
    assert all(candidate.question.fame in FAME_LEVELS for candidate in candidates)
    assert all(candidate.objection for candidate in candidates)
    assert records("questions.jsonl") == []
    assert (out / "review.xlsx").exists()
    jpdates(*command)
    assert records("replies.jsonl") == replies


def test_the_reading_gives_every_verdict(llama, out, records):
    """The model's own questions fall to the rules, so this one is given to it."""
    line = Event(datetime.date(2011, 9, 2), "野田内閣が発足。", False, "2011年の日本", 1)
    question = Question(
        "a", line.date, "野田内閣が発足したのは何年の何月何日？", subject="野田内閣"
    )
    candidate = Candidate(part=Part(id="a", line=line, text=line.text), question=question)
    assert screen(Client(Endpoint(llama, max_tokens=400), out), [candidate]) == ([candidate], [])
    assert [reply["prompt"] for reply in records("replies.jsonl")[1:]] == ["screen"]
