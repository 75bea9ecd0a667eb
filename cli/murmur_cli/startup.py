"""Spares a command the work that Python and its libraries would do while it starts, and that it has no use for."""

import copyreg
import dataclasses
import gc
import re
import sys
import typing
from collections.abc import Callable
from inspect import CO_OPTIMIZED, get_annotations
from types import ModuleType, SimpleNamespace
from typing import Any

OBJECTS_AT_START = 150_000  # more than `mur run` makes before its first turn

Method = Callable[..., Any]


def hasten() -> None:
    """Each of these holds for the whole process, so they belong to the command and not to the library."""
    _put_off_collection()
    _put_off_dataclass_methods()
    _put_off_forward_references()
    _put_off_patterns()
    _refuse_pydantic_plugins()


def _put_off_collection() -> None:
    """A start makes next to no garbage, and looking for it would take a tenth of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(OBJECTS_AT_START)
    gc.callbacks.append(lambda *_: gc.set_threshold(*usual))


def _put_off_dataclass_methods() -> None:
    """Python 3.11 and 3.12 compile six for each class, one by one, and a run calls a tenth of them."""
    if sys.version_info < (3, 13):  # those two get only security fixes, so these private names will not change
        compile_method = vars(dataclasses)["_create_fn"]

        def at_first_call(name: str, *source: Any, **scope: Any) -> Method:
            compiled: Method | None = None

            def method(*values: Any, **named: Any) -> Any:
                nonlocal compiled
                compiled = compiled or compile_method(name, *source, **scope)
                return compiled(*values, **named)

            method.__name__ = name
            return method

        vars(dataclasses)["_create_fn"] = at_first_call
        # A class with no docstring would be given its signature for one, and that is now only `method`'s.
        vars(dataclasses)["inspect"] = SimpleNamespace(signature=lambda _: "", get_annotations=get_annotations)


def _put_off_forward_references() -> None:
    """Before 3.14, each of a run's 800 is compiled as it is declared. Few are evaluated, and `eval` also takes text."""
    if sys.version_info < (3, 14):
        vars(typing)["compile"] = lambda source, *_: source


def _put_off_patterns() -> None:
    """Modules compile some seventy as they are imported, and a run uses a dozen. A function's are compiled at once."""
    compile_now = re.compile

    def compile_pattern(*source: Any, **options: Any) -> Any:
        is_in_function = sys._getframe(1).f_code.co_flags & CO_OPTIMIZED
        return compile_now(*source, **options) if is_in_function else _Pattern(lambda: compile_now(*source, **options))

    vars(re)["compile"] = compile_pattern


class _Pattern:
    __class__ = re.Pattern  # type: ignore[assignment]  # for `isinstance`, by which `re.sub` and the rest know one

    def __init__(self, compile_now: Callable[[], re.Pattern[Any]]) -> None:
        self._compile_now = compile_now

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(self._compile_now(), name))

    def __reduce__(self) -> Any:
        """A copy or a pickle is of the pattern itself."""
        return copyreg.dispatch_table[re.Pattern](self._compile_now())


def _refuse_pydantic_plugins() -> None:
    """One would be shown the key. With PYDANTIC_DISABLE_PLUGINS, the fifty modules that find them would still load.

    If pydantic moves this module, the stand-in goes unused.
    """
    loader = ModuleType("pydantic.plugin._loader")
    vars(loader)["get_plugins"] = tuple
    sys.modules.setdefault(loader.__name__, loader)
