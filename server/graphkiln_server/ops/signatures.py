"""Ops that pass their attributes on to another function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from .schema import Function


def with_attributes_of(original: Callable[..., Any]) -> Callable[[Function], Function]:
    """Gives a function that takes `**attributes` the keywords of another, as its schema."""

    def decorate(function: Function) -> Function:
        own, others = (inspect.signature(f, eval_str=True).parameters.values() for f in (function, original))
        kept = (parameter for parameter in own if parameter.kind is not parameter.VAR_KEYWORD)
        added = (parameter for parameter in others if parameter.kind is parameter.KEYWORD_ONLY)
        function.__signature__ = inspect.Signature([*kept, *added])  # type: ignore[attr-defined]
        return function

    return decorate
