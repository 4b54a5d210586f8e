"""What differs between asyncio and blocking code."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import grpc

from deckhand.channel import Options

T = TypeVar("T")

Channel = grpc.aio.Channel
Pending = Awaitable[T]
sleep = asyncio.sleep


def connect(target: str, credentials: grpc.ChannelCredentials | None, options: Options) -> Channel:
    if credentials is None:
        return grpc.aio.insecure_channel(target, options)
    return grpc.aio.secure_channel(target, credentials, options)


async def blocking(work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work)
