"""The benchmark's commands."""

import click


@click.command(
    "tasks-path", epilog='Example: lm_eval --include_path "$(jpdates tasks-path)" --tasks ...'
)
def tasks_path() -> None:
    """Print the tasks' folder, for lm_eval's --include_path."""
    from lm_eval_tasks.plugin import TASKS_PATH

    click.echo(TASKS_PATH)
