"""Shows the tasks to lm-eval, which has no plugin mechanism of its own.

A .pth file runs `install` whenever Python starts, so this module imports nothing that is not
loaded already, and does its work only once lm-eval's task manager is imported.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

OFF_SWITCH = "JP_EVENT_DATES_NO_PLUGIN"
MANAGER_MODULE = "lm_eval.tasks.manager"
TASKS_PATH = os.path.join(os.path.dirname(__file__), "tasks")  # noqa: PTH118, PTH120


def install() -> None:
    is_off = os.environ.get(OFF_SWITCH, "") not in ("", "0")
    if not is_off and _WATCHER not in sys.meta_path:
        sys.meta_path.insert(0, _WATCHER)


class _ManagerWatcher:
    """Lets the usual finders import the task manager, then extends it."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != MANAGER_MODULE:
            return None
        specs = (other.find_spec(name, path) for other in sys.meta_path if other is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_extend(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == MANAGER_MODULE:
                    _add_tasks(module.TaskManager)

            spec.loader.exec_module = execute_and_extend  # type: ignore[method-assign]
        return spec


def _add_tasks(manager_class: "Any") -> None:
    import functools
    import inspect

    original = manager_class.__init__
    signature = inspect.signature(original)

    @functools.wraps(original)
    def with_tasks(manager: "Any", *args: "Any", **kwargs: "Any") -> None:
        call = signature.bind(manager, *args, **kwargs)
        given = call.arguments.get("include_path")
        paths = list(given) if isinstance(given, list | tuple) else [given] if given else []
        if call.arguments.get("include_defaults", True) and TASKS_PATH not in map(str, paths):
            # Later folders win, so a user's own task of the same name still overrides ours.
            call.arguments["include_path"] = [TASKS_PATH, *paths]
        original(*call.args, **call.kwargs)
        manager.include_path = given

    manager_class.__init__ = with_tasks


_WATCHER = _ManagerWatcher()
