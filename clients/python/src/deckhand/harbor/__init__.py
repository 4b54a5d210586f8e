"""Deckhand in Harbor: the agent `deckhand.harbor:Deckhand`, and the environment `deckhand.harbor:Sandbox`.

The agent service runs on the host (`agent`), with settings made from Terminus-2's options (`options`, `call`,
`model`). The executor is uploaded to the task's environment, and reached by the best `transport` that there
is. What the run did goes back to Harbor as a `report`, `files` and one of the `endings`.

The `environment` serves any agent. It has an executor already, so this agent uploads nothing to it.
"""

from deckhand.harbor.agent import Deckhand
from deckhand.harbor.environment import Sandbox

__all__ = ["Deckhand", "Sandbox"]
