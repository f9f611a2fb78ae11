import gc
import json

import pytest
from click.testing import CliRunner
from hypothesis import settings

from jpdates.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Under `--dist loadgroup`, each of these goes to one worker, which builds its fixtures and trains
# its models once. Any other file is a group of its own.
WORKER_GROUPS = {
    "planted": ("planted_files", "test_planted_facts", "test_docs", "test_docs_shell"),
    "relation": ("encoder",),
    "report": ("report",),
    "study": ("study_runs",),
}


def worker_group(item):
    names = {*item.fixturenames, item.path.stem}
    shared = (group for group, members in WORKER_GROUPS.items() if names.intersection(members))
    return next(shared, item.path.stem)


def pytest_configure(config):
    config.addinivalue_line("markers", "xdist_group: the tests that one worker runs together")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(worker_group(item)))
    if hasattr(config, "workerinput"):  # The longest group starts first, so that both end together.
        items.sort(key=lambda item: worker_group(item) != "planted")


def pytest_collection_finish():
    # The imported libraries hold millions of objects, which every full collection would visit.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def jpdates():
    """Runs the command in this process. An error that would show a traceback is raised."""

    def run(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture
def write_lines(tmp_path):
    def write(name, records):
        path = tmp_path / name
        lines = [json.dumps(record, ensure_ascii=False) + "\n" for record in records]
        path.write_text("".join(lines), encoding="utf-8")
        return path

    return write
