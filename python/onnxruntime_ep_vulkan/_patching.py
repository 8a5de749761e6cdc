"""Changes another package's functions and methods in place."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]


def wrap(owner: object, name: str, around: Method) -> None:
    """Calls to `owner.name` go to `around`, with the original before their arguments."""
    member = inspect.getattr_static(owner, name)
    is_decorated = isinstance(member, classmethod | staticmethod)
    original = member.__func__ if is_decorated else getattr(owner, name)

    @functools.wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    setattr(owner, name, type(member)(method) if is_decorated else method)
