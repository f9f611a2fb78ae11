"""`jpdates data`."""

from pathlib import Path

import click


@click.group(epilog="Example: jpdates data check mine.csv")
def data() -> None:
    """Build, check and review questions."""


@data.command(epilog="Example: jpdates data check mine.csv")
@click.argument("file", type=click.Path(path_type=Path))
def check(file: Path) -> None:
    """List the questions in FILE that break a rule. Exits with 1 if there are any."""
    from dataset_builder.screening.rules import check_file

    count, problems = check_file(file)
    for problem in problems:
        click.echo(f"{file}, line {problem.position}: {problem.rule}: {problem.message}")
    click.echo(f"{count} questions, {len(problems)} problems.")
    if problems:
        raise SystemExit(1)
