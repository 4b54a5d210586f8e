"""Prints the median seconds of SWE-ReX's `run_in_session` of `true`: `swe_rex.py CALLS`.

This is its best case: the runtime is in this process, with no HTTP server in between.
"""

import asyncio
import statistics
import sys
import time

# Only the peers' Python has this package.
from swerex.runtime import abstract, local  # type: ignore[import-not-found]


async def main(calls: int) -> None:
    runtime = local.LocalRuntime()
    await runtime.create_session(abstract.CreateBashSessionRequest(startup_timeout=30))
    seconds = []
    for _ in range(calls):
        began = time.monotonic()
        observation = await runtime.run_in_session(abstract.BashAction(command="true"))
        seconds.append(time.monotonic() - began)
        assert observation.exit_code == 0, observation
    await runtime.close()
    print(statistics.median(seconds))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
