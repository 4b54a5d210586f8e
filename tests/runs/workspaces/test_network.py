"""What each network reaches. The "host" and the "outside" are network namespaces of the test's own."""

import os

import pytest
from harness import BIN, until

from .driving import output_of, write

LOOPBACK, OUTSIDE, LINK_LOCAL = "127.0.0.1", "198.51.100.2", "169.254.7.7"
# slirp4netns's names for the host and its resolver.
GATEWAY, RESOLVER = "10.0.2.2", "10.0.2.3"

LISTEN = "import socket, time; s = socket.create_server(('', 8000)); print('up', flush=True); time.sleep(600)"

WIRE = f"""
ip link set lo up
ip link add near type veth peer name far netns $1
ip address add 198.51.100.1/24 dev near
ip link set near up
ip route add default via {OUTSIDE}
nsenter --net --target $1 sh -ec '
    ip address add {OUTSIDE}/24 dev far; ip address add {LINK_LOCAL}/32 dev far; ip link set far up'
"""

PROBE = """
import socket, sys
for address in sys.argv[1:]:
    try:
        socket.create_connection((address, 8000), timeout=5)
        print(address)
    except OSError:
        pass
try:
    socket.create_server(("", 8000))
    print("own port")
except OSError:
    pass
"""


@pytest.fixture
def executor(scratch):
    """An executor on a host that listens on port 8000, as its outside does."""

    def listen(*prefix):
        process = scratch.spawn(*prefix, "python3", "-c", LISTEN)
        until(lambda: "up" in process.stdout, "a listener")
        return process.pid

    is_root = os.geteuid() == 0
    host = listen("unshare", "--net", *([] if is_root else ["--map-root-user"]))
    on_host = [
        "nsenter",
        "--target",
        host,
        "--net",
        *([] if is_root else ["--user", "--preserve-credentials"]),
    ]
    outside = listen(*on_host, "unshare", "--net")
    scratch.spawn(*on_host, "sh", "-ec", WIRE, "sh", outside).wait().ok()
    address = f"unix:{scratch.root}/executor.sock"
    return scratch.spawn(*on_host, BIN / "deckhand-executor", "serve", "--listen", address).address


@pytest.mark.parametrize(
    ("flags", "addresses", "reached"),
    [
        (["--network", "host"], [], [LOOPBACK, OUTSIDE, LINK_LOCAL]),
        (["--network", "none"], [], ["own port"]),
        ([], [GATEWAY, RESOLVER], [OUTSIDE, "own port"]),
    ],
    ids=["host", "none", "private"],
)
def test_a_network_reaches_only_what_it_should(scratch, executor, flags, addresses, reached):
    write(scratch.work, {"probe.py": PROBE})
    line = " ".join(["python3 probe.py", LOOPBACK, OUTSIDE, LINK_LOCAL, *addresses])
    line = f"ip route del unreachable 169.254.0.0/16 2> /dev/null; {line}" if not flags else line
    assert (
        output_of(scratch, line, "--sandbox", "--executor", executor, "--workdir", scratch.work, *flags)
        == reached
    )
