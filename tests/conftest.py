import json

import pytest
from click.testing import CliRunner
from hypothesis import settings

from jpdates.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
