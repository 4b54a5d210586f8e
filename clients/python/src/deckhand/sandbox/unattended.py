"""How a run is done when a framework grades it afterwards."""

from __future__ import annotations

import os
from collections.abc import Mapping

from deckhand.settings import Settings


def settings(variables: Mapping[str, str], model_key: str | None) -> Settings:
    """The sandbox is the safety net, and no person is there to ask.

    The terminal and its servers stay for the grading and for later steps, even after a time limit. Tasks are
    written for a login shell with all of the sandbox's variables: only the model's own key is kept from it.
    """
    return Settings(
        confirm="never",
        policy="built_in = false",
        keep=True,
        leave_running=True,
        grace_seconds=7 * 86_400,
        call_timeout_seconds=120,
        send_batches=True,
        login=True,
        workdir=variables.get("PWD"),
        env={
            name: value
            for name, value in variables.items()
            if not (name.endswith("_API_KEY") and value == model_key)
        },
    )


def service_environment(model_variables: Mapping[str, str]) -> dict[str, str]:
    """This process's variables, with no setting of Deckhand's, and no key but the model's."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith("DECKHAND_") or name.endswith("_API_KEY"))
    }
    return {**inherited, **model_variables}
