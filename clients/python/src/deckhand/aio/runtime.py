"""What differs between asyncio and blocking code."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import grpc

from deckhand.channel import Options

T = TypeVar("T")
Item = TypeVar("Item")

Channel = grpc.aio.Channel
Pending = Awaitable[T]
sleep = asyncio.sleep


def connect(target: str, credentials: grpc.ChannelCredentials | None, options: Options) -> Channel:
    if credentials is None:
        return grpc.aio.insecure_channel(target, options)
    return grpc.aio.secure_channel(target, credentials, options)


async def blocking(work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work)


async def map_concurrently(work: Callable[[Item], Pending[T]], items: Sequence[Item], limit: int) -> list[T]:
    """Works on `limit` items at once, and keeps their order. The first error cancels the rest."""
    waiting = enumerate(items)
    results: dict[int, T] = {}

    async def take_items() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    workers = [asyncio.create_task(take_items()) for _ in range(min(limit, len(items)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    return [results[index] for index in range(len(items))]
