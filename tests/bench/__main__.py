"""`python tests/bench`, from a checkout in which nothing of Deckhand's is installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    repository = Path(__file__).resolve().parents[2]
    sys.path += [str(repository / "tests/support"), str(repository / "clients/python/src")]

    from cli import main

    sys.exit(main())
