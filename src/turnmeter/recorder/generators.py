"""Runs a generator in a region, which `open_region` makes of its arguments."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from turnmeter.recorder.scopes import Bookmark, Region, leaving


def generator_in_region(function: Callable[..., Any], open_region: Callable[..., Region]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Iterator[Any]:
        region, generator = open_region(*args, **kwargs), function(*args, **kwargs)
        bookmark = Bookmark(region.scope)
        with leaving(region.scope, region.closes_turn):
            resume, value = generator.send, None
            while True:
                try:
                    with bookmark:
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value  # type: ignore[no-any-return]
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

    return run


def async_generator_in_region(function: Callable[..., Any], open_region: Callable[..., Region]) -> Callable[..., Any]:
    async def run(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        region, generator = open_region(*args, **kwargs), function(*args, **kwargs)
        bookmark = Bookmark(region.scope)
        with leaving(region.scope, region.closes_turn):
            step = _first_step(generator)
            while True:
                try:
                    with bookmark:
                        item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except BaseException as error:
                    step = generator.athrow(error)

    return run


def _first_step(generator: AsyncIterator[Any]) -> Awaitable[Any]:
    """Hidden from the event loop, which would close an abandoned generator while its wrapper is doing so too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return anext(generator)
    finally:
        sys.set_asyncgen_hooks(*hooks)
