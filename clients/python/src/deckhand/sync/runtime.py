"""What differs between blocking and asyncio code."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import grpc

from deckhand.channel import Options

T = TypeVar("T")
Item = TypeVar("Item")

Channel = grpc.Channel
Pending = Annotated[T, "already there"]
sleep = time.sleep


def connect(target: str, credentials: grpc.ChannelCredentials | None, options: Options) -> Channel:
    if credentials is None:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, credentials, options)


def blocking(work: Callable[[], T]) -> T:
    return work()


def map_concurrently(work: Callable[[Item], T], items: Sequence[Item], limit: int) -> list[T]:
    """Works on `limit` items at once, and keeps their order. After an error or Ctrl-C no other is begun.

    A thread cannot be cancelled, and may be waiting for a long run. So these are daemons, which nothing
    joins, where a `ThreadPoolExecutor` would keep the process from exiting.
    """
    waiting = enumerate(items)
    results: dict[int, T] = {}
    is_abandoned = threading.Event()
    taking = threading.Lock()
    endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def next_item() -> tuple[int, Item] | None:
        with taking:
            return None if is_abandoned.is_set() else next(waiting, None)

    def take_items() -> None:
        try:
            for index, item in iter(next_item, None):
                results[index] = work(item)
        except BaseException as error:
            endings.put(error)
        else:
            endings.put(None)

    workers = [threading.Thread(target=take_items, daemon=True) for _ in range(min(limit, len(items)))]
    try:
        for worker in workers:
            worker.start()
        for _ in workers:
            if (error := endings.get()) is not None:
                raise error
    finally:
        is_abandoned.set()
    return [results[index] for index in range(len(items))]
