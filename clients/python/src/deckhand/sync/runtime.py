"""What differs between blocking and asyncio code."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Annotated, TypeVar

import grpc

from deckhand.channel import Options

T = TypeVar("T")

Channel = grpc.Channel
Pending = Annotated[T, "already there"]
sleep = time.sleep


def connect(target: str, credentials: grpc.ChannelCredentials | None, options: Options) -> Channel:
    if credentials is None:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, credentials, options)


def blocking(work: Callable[[], T]) -> T:
    return work()
