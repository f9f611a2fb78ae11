"""The built wheel, installed in a new environment that borrows this one's libraries."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
LIST_TASKS = """
import sys
assert "lm_eval" not in sys.modules and "lm_eval_tasks.questions" not in sys.modules
from lm_eval.tasks import TaskManager
manager = TaskManager(include_path="mine")
assert manager.include_path == "mine" and {"my_task", "hellaswag"} <= set(manager.all_tasks)
assert TaskManager(include_defaults=False).all_tasks == []
print("jp_event_dates" in manager.all_tasks)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    venv.create(folder / "env")
    python = folder / "env/bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel]
    subprocess.run(install, check=True, capture_output=True)
    (site,) = folder.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "mine").mkdir()
    (folder / "mine/task.yaml").write_text("task: my_task\n")

    def run(*arguments, **variables):
        done = subprocess.run(
            [python, *arguments], cwd=folder, env=os.environ | variables, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    return run, folder, wheel


def test_the_stock_command_scores_a_model_from_any_folder(installed):
    run, folder, _ = installed
    command = "-m lm_eval --model hf --model_args pretrained=distilbert/distilgpt2 --device cpu"
    command += " --tasks jp_event_dates_fewshot_en --limit 2 --log_samples --output_path runs"
    assert "flexible" in run(*command.split())
    (results,) = folder.glob("runs/*/results_*.json")
    assert json.loads(results.read_text())["n-shot"] == {"jp_event_dates_fewshot_en": 5}
    assert "distilbert/distilgpt2" in run("-m", "jpdates", "report", "runs")
    assert Path(run("-m", "jpdates", "tasks-path")).is_relative_to(folder.resolve())


@pytest.mark.parametrize(("off", "found"), [("", "True"), ("1", "False")])
def test_the_hook_is_lazy_keeps_a_users_tasks_and_has_an_off_switch(installed, off, found):
    assert installed[0]("-c", LIST_TASKS, JP_EVENT_DATES_NO_PLUGIN=off) == found


def test_the_wheel_holds_the_credit_and_the_entry_point_and_nothing_of_lm_eval(installed):
    with zipfile.ZipFile(installed[2]) as wheel:
        assert "chronoscroll" in wheel.read("lm_eval_tasks/data/LICENSE.md").decode()
        (entry_points,) = [name for name in wheel.namelist() if name.endswith("entry_points.txt")]
        assert "[lm_eval.tasks]" in wheel.read(entry_points).decode()
        assert not [name for name in wheel.namelist() if name.startswith("lm_eval/")]
