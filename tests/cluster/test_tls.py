"""Both services demand TLS, a certificate and a token. Every other test of `team` passes through them."""

import pytest

from .release import CLIENT_TLS, Release, run_on_executor

CA, CERTIFICATE, KEY = CLIENT_TLS


@pytest.mark.parametrize(
    ("tls", "is_let_in"),
    [((), False), ((CA,), False), (("--tls", CERTIFICATE, KEY), False), (CLIENT_TLS, True)],
    ids=["plain", "no certificate", "unknown authority", "mutual"],
)
def test_the_agent_takes_only_mutual_tls(team: Release, tls: tuple[str, ...], is_let_in: bool) -> None:
    listed = team.namespace.exec("client", "deckhand", "list", team.server, team.token, *tls)
    assert (listed.returncode == 0) == is_let_in, listed.stderr


def test_a_certificate_does_not_replace_the_token(team: Release) -> None:
    refused = team.namespace.exec("client", "deckhand", "list", team.server, *CLIENT_TLS)
    assert refused.returncode != 0 and "needs a token" in refused.stderr


def test_what_a_pool_shell_can_read_does_not_open_the_pool(team: Release) -> None:
    executor = team.ready("pool")[0]
    for name in ("tls.crt", "tls.key"):
        text = team.namespace.secret("pool-tls", name)
        team.namespace.kubectl(
            "exec", "-i", min(team.names("agent")), "--", "tee", f"/tmp/{name}", stdin=text
        )

    def opens(identity: str) -> bool:
        flags = [
            f"--executor-token={team.namespace.secret('deckhand-pool', 'token')}",
            "--executor-tls-ca=/etc/deckhand/pool-ca.crt",
            f"--executor-tls-name=deckhand-pool.{team.namespace.name}.svc",
            f"--executor-tls-cert={identity}.crt",
            f"--executor-tls-key={identity}.key",
        ]
        return run_on_executor(team, executor, *flags).returncode == 0

    assert opens("/etc/deckhand/pool-client")
    assert not opens("/tmp/tls")
