"""Deckhand as a Harbor agent: `harbor run -a deckhand.harbor:Deckhand`.

The agent service runs on the host (`agent`), with settings made from Terminus-2's options (`options`,
`model`). The executor is uploaded (`sandbox`) and reached by one-shot commands (`bridge`). What the run did
goes back to Harbor through `report`.
"""

from deckhand.harbor.agent import Deckhand

__all__ = ["Deckhand"]
