"""Who a caller is and what callers did, as plain values. agent.proto describes each field."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from deckhand.results import Budgets, word
from deckhand.v1 import agent_pb2


@dataclass(frozen=True)
class Caller:
    """A token, and what the operator allows it."""

    name: str
    team: str | None
    """None on a service with no access file, where every caller has every run."""
    role: Literal["viewer", "runner", "approver", "admin"]
    ceilings: Budgets
    """The most that a run's budgets may be."""
    max_runs: int | None
    """The most runs that the team may have going at once. Others queue."""
    max_monthly_cost: float | None
    """The most US dollars that the team may spend in a calendar month, in UTC."""
    monthly_cost: float
    local: bool
    """The service is one user's own, so a run may name any folder, endpoint or executor."""

    @classmethod
    def from_proto(cls, caller: agent_pb2.GetCallerResponse) -> Caller:
        return cls(
            name=caller.name,
            team=caller.team or None,
            role=word(agent_pb2.Role, caller.role),
            ceilings=Budgets.from_proto(caller.ceilings),
            max_runs=caller.max_runs if caller.HasField("max_runs") else None,
            max_monthly_cost=caller.max_monthly_cost if caller.HasField("max_monthly_cost") else None,
            monthly_cost=caller.monthly_cost,
            local=caller.local,
        )


@dataclass(frozen=True)
class AuditRecord:
    """Something that someone did to a run."""

    time: str
    by: str
    """The name of their token."""
    action: str
    """Such as `started`, `approved`, `took_over` or `deleted`."""
    run_id: str
    team: str
    detail: str | None

    @classmethod
    def from_proto(cls, record: agent_pb2.AuditRecord) -> AuditRecord:
        return cls(
            time=record.time,
            by=record.by,
            action=record.action,
            run_id=record.run_id,
            team=record.team,
            detail=record.detail or None,
        )
