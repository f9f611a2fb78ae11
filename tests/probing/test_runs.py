"""Resuming, sharding, saved results and the commands."""

import json
import signal
import subprocess
import sys

import pandas as pd
import pytest
import torch

import probing
from jpdates.errors import UserError
from jpdates.storage.journal import Journal
from probing.runs.result import RESULT_FILES
from tests.probing import planting
from tests.probing import tiny_models as tiny

PROBES = {
    "ablate": {"max_new_tokens": 8, "control": False},
    "patch": {"only_correct": None, "min_drop": -100, "corruption": "noise"},
    "lens": {},
}
KILLED_AFTER_ONE_BATCH = """
import os, signal, sys
from jpdates.cli import main
from jpdates.storage.journal import Journal
append = Journal.append
Journal.append = lambda *args: (append(*args), os.kill(os.getpid(), signal.SIGKILL))
main(sys.argv[1:])
"""


def batches(folder, rank=0):
    lines = (folder / "journal" / f"process-{rank}.v2.jsonl").read_text().splitlines()[1:]
    return [(entry["stage"], entry["batch"]) for entry in map(json.loads, lines)]


@pytest.mark.parametrize("name", PROBES)
def test_an_interrupted_run_resumes_to_the_same_result_in_bfloat16(
    name, tmp_path, monkeypatch, no_figures
):
    model = probing.load(tiny.build("llama").bfloat16(), tokenizer=tiny.tokenizer())
    run, options = getattr(probing, name), PROBES[name] | {"batch_size": 2}
    expected = run(model, tiny.QUESTIONS, **options)
    append = Journal.append

    def interrupted(journal, record):
        if record["batch"] == 2:
            raise KeyboardInterrupt
        append(journal, record)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Journal, "append", interrupted)
        run(model, tiny.QUESTIONS, out=tmp_path, **options)
    with pytest.raises(UserError, match="run the same command again"):
        probing.load_result(tmp_path)
    with (tmp_path / "journal" / "process-0.v2.jsonl").open("a") as journal:
        journal.write('{"stage": "ans')
    assert run(model, tiny.QUESTIONS, out=tmp_path, **options).records == expected.records
    assert len(batches(tmp_path)) == len(set(batches(tmp_path)))

    saved = probing.load_result(tmp_path)
    assert (type(saved), saved.summary) == (type(expected), expected.summary)
    for table_name, table in expected.tables().items():
        pd.testing.assert_frame_equal(saved.tables()[table_name], table)


@pytest.mark.parametrize("backend", tiny.BACKENDS)
@pytest.mark.parametrize("name", PROBES)
def test_two_lanes_give_the_result_of_one(name, backend):
    model, before, results = tiny.probed("gemma2", backend), torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            assert len(model.thread_engines()) == count
            results.append(getattr(probing, name)(model, tiny.QUESTIONS, **PROBES[name]).records)
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(before)
    assert results[0] == results[1]


def test_a_killed_command_is_finished_by_two_processes_in_disjoint_shards(
    planted_files, jpdates, write_lines, tmp_path
):
    model, questions = planted_files
    command = ["probe", "ablate", model, "--questions", questions, "--batch-size", "2"]
    command += ["--control", write_lines("own.jsonl", planting.controls("ja"))]
    command += ["--max-new-tokens", "14", "--out"]
    whole = jpdates(*command, tmp_path / "one")
    assert "Layer 2 holds dates" in whole.stdout
    assert "\ranswers" not in whole.stderr
    for name in ("answers.csv", "by_layer.csv", "by_year.csv", "by_layer.png", "by_year.pdf"):
        assert (tmp_path / "one" / name).stat().st_size

    out = tmp_path / "two"
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_ONE_BATCH, *command, out])
    assert killed.returncode == -signal.SIGKILL
    assert len(batches(out)) == 1
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    torchrun += ["--local-addr", "127.0.0.1", "-m", "jpdates"]
    shared = subprocess.run(
        [sys.executable, *torchrun, *command, out], capture_output=True, text=True, check=True
    )
    assert shared.stdout == whole.stdout
    assert [stage for stage, _ in batches(out, 1)].count("answers") == 2
    assert sorted(batches(out, 0) + batches(out, 1)) == sorted(batches(tmp_path / "one"))
    for name in ("answers.jsonl", "control.jsonl", "by_layer.csv"):
        assert (out / name).read_bytes() == (tmp_path / "one" / name).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "printed", "written"),
    [
        ("ablate --measure log-prob --layers 0,2-3 --only-correct", "3 layers", "by_year.png"),
        ("ablate --measure pairwise --layers 2", "pairwise_year is 100.0%", "by_layer_detail.png"),
        ("patch --site mlp --order both", "year (mdy)", "by_role.png"),
        ("patch --limit 1 --backend transformer-lens", "1 prompt.", "traces.jsonl"),
        ("lens --where year=1995 --where year=1997", "2 prompts", "readings.csv"),
        ("lens --only-correct year", "Left out 0 of 12", "by_layer.png"),
    ],
)
def test_commands_on_questions(arguments, printed, written, planted_files, jpdates, tmp_path):
    name, *options = arguments.split()
    model, questions = planted_files
    result = jpdates("probe", name, model, *options, "--questions", questions, "--out", tmp_path)
    assert probing.load_result(tmp_path).summary in result.stdout
    assert printed in result.stdout
    assert (tmp_path / written).exists()
    assert {path.name for path in tmp_path.glob("[!.]*")} <= {
        *RESULT_FILES,
        "journal",
        "result.json",
    }


def test_the_patch_command_on_strings(planted_files, jpdates, tmp_path):
    strings = ["--clean", "桜祭は", "--corrupt", "梅祭は", "--answer", "1995"]
    assert jpdates("probe", "patch", planted_files[0], *strings, "--out", tmp_path).exit_code == 0
    assert probing.load_result(tmp_path).log_prob.shape == (4, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ablate --layers 3-1", "not a layer or a range"),
        ("ablate --task jp_event_dates --questions mine.csv", "only one of"),
        ("ablate --task jp_event_date", "neither a file nor a task"),
        ("ablate --language en", "goes with --questions"),
        ("ablate --control mine.csv", "mine.csv: there is no such file"),
        ("patch --clean a --answer b", "either --corrupt or --subject"),
        ("lens --prompt a", "both --prompt and --answer"),
        ("lens --prompt a --answer b --limit 3", "--limit applies only to questions"),
    ],
)
def test_mistakes_are_named_before_the_model_is_loaded(arguments, message, jpdates, tmp_path):
    name, *options = arguments.split()
    result = jpdates("probe", name, tmp_path, *options, "--out", tmp_path)
    assert result.exit_code != 0
    assert message in result.stderr


OPEN_WITHOUT_PYTORCH = """
import json, sys, probing
results = [probing.load_result(folder) for folder in sys.argv[1:]]
assert all(result.tables() for result in results)
print(json.dumps([[result.summary for result in results], "torch" in sys.modules]))
"""


def test_a_saved_result_opens_without_pytorch(tmp_path, no_figures):
    summaries = [
        getattr(probing, name)(
            tiny.probed(), tiny.QUESTIONS, **options, out=tmp_path / name
        ).summary
        for name, options in PROBES.items()
    ]
    command = [sys.executable, "-c", OPEN_WITHOUT_PYTORCH, *PROBES]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == [summaries, False]
