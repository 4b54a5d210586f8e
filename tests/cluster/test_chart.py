"""What the chart refuses and renders, with no cluster."""

import re

import pytest
import yaml

from .kube import CHART, ROOT, Json, attempt, output
from .manual import examples

TEMPLATE = ("helm", "template", "deckhand", CHART, "--namespace=team", "--set=model.secretName=model")
NAMED_TOKENS = "--set=agent.tokensSecretName=clients,pool.tokenSecretName=executors"
INGRESS = "console.enabled=true,console.ingress.enabled=true,console.ingress.host=deckhand.test"
NO_POLICY = "networkPolicy.enabled=false"


def render(*flags: str, stdin: str = "") -> dict[str, Json]:
    """The manifests, by KIND/NAME."""
    manifests = filter(None, yaml.safe_load_all(output(*TEMPLATE, NAMED_TOKENS, *flags, stdin=stdin)))
    return {f"{manifest['kind']}/{manifest['metadata']['name']}": manifest for manifest in manifests}


def agent_pod(manifests: dict[str, Json]) -> Json:
    return manifests["Deployment/deckhand-agent"]["spec"]["template"]["spec"]


def agent_container(manifests: dict[str, Json]) -> Json:
    return agent_pod(manifests)["containers"][0]


def test_the_chart_passes_lint() -> None:
    output("helm", "lint", "--strict", CHART, "--set=model.secretName=model,runPods.images={*}")


def test_the_images_have_the_version_of_the_binaries() -> None:
    version = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.M)[0]
    assert f"localhost/deckhand-agent:{version}" in output(*TEMPLATE)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("model.secretName=", "model.secretName"),
        ("agent.replicas=2", "needs PostgreSQL"),
        ("agent.replica=2", "replica"),
        ("pool.enabled=false", "no terminal"),
        ("pool.maxSessions=0", "maxSessions"),
        ("pool.autoscaling.minReplicas=11", "above maxReplicas"),
        ("pool.resources.limits.memory=4GB", "memory"),
        ("model.endpoints={http://model/v1}", "endpoints"),
        ("agent.tls.clientCaSecretName=ca", "needs agent.tls.secretName"),
        ("pool.tls.clientSecretName=client", "needs pool.tls.secretName"),
        ("agent.tls.secretName=both,pool.tls.secretName=both", "a Secret of its own"),
        ("blobs.url=https://bucket", "url"),
        ("blobs.secretName=bucket", "set blobs.url"),
        ("blobs.url=s3://bucket,blobs.endpoint=http://s3", "needs credentials"),
        ("blobs.url=s3://bucket,blobs.secretName=both,pool.tls.secretName=both", "a Secret of its own"),
        ("pool.sandboxes.images={*}", "set pool.sandboxes.enabled"),
        ("pool.sandboxes.enabled=true,pool.enabled=false,runPods.images={*}", "needs pool.enabled"),
        ("pool.sandboxes.enabled=true,pool.sandboxes.required=null", "required"),
        ("pool.sandboxes.enabled=true,pool.sandboxes.workdirs={project}", "workdirs"),
        ("pool.sandboxes.enabled=true,pool.sandboxes.networks={bridge}", "networks"),
        ("pool.sandboxes.enabled=true,pool.sandboxes.seccompProfile.type=RuntimeDefault", "seccompProfile"),
        ("runPods.images={*},runPods.namespace=team", "must not be the release's own"),
        ("console.enabled=true,console.port=7070", "must differ"),
        ("console.enabled=true,console.url=deckhand.test", "url"),
        ("console.enabled=true,console.url=https://example.test/deckhand", "url"),
        ("console.ingress.enabled=true", "needs console.enabled"),
        ("console.enabled=true,console.ingress.enabled=true", "set console.ingress.host"),
        (f"{INGRESS},console.ingress.host=*.test", "host"),
        (f"{INGRESS},console.url=https://other.test", "another host"),
        (INGRESS, "networkPolicy.consoleClients"),
        (f"{INGRESS},{NO_POLICY},console.ingress.tlsSecretName=both,pool.tls.secretName=both", "of its own"),
        ("access.file=[teams.blue],access.configMapName=access", "not both"),
        ("webhooks.urls={https://hooks.test}", "set webhooks.secretName"),
        ("webhooks.urls={hooks.test},webhooks.secretName=hooks", "urls"),
        ("webhooks.secretName=both,pool.tls.secretName=both", "a Secret of its own"),
    ],
)
def test_bad_values_are_refused_by_name(values: str, complaint: str) -> None:
    done = attempt(*TEMPLATE, f"--set={values}")
    assert done.returncode != 0 and complaint in done.stderr


def test_no_secret_is_made_when_the_operator_names_them() -> None:
    assert "kind: Secret" in output(*TEMPLATE)
    assert "kind: Secret" not in output(*TEMPLATE, NAMED_TOKENS)


def test_the_values_of_an_older_release_need_no_defaults_added() -> None:
    """`helm upgrade --reuse-values` takes the old chart's defaults in place of the new one's."""
    newer = ("blobs", "agent.serviceAccountAnnotations", "pool.sandboxes", "pool.extraVolumes")
    newer += ("console", "access", "webhooks", "networkPolicy.consoleClients")
    assert output(*TEMPLATE, NAMED_TOKENS, *(f"--set={name}=null" for name in newer)) == output(
        *TEMPLATE, NAMED_TOKENS
    )


def test_an_older_release_can_turn_the_console_on_with_one_value() -> None:
    unset = "--set=console.port=null,console.url=null,console.ingress=null,networkPolicy.consoleClients=null"
    assert render("--set=console.enabled=true", unset) == render("--set=console.enabled=true")


def test_the_console_the_access_file_and_webhooks_are_off_by_default() -> None:
    assert re.findall(r"7080|kind: Ingress|--web|--access|WEBHOOK", output(*TEMPLATE)) == []


def test_the_ingress_leads_to_the_port_that_the_console_listens_on() -> None:
    controller = "networkPolicy.consoleClients[0].podSelector.matchLabels.app=proxy"
    manifests = render(f"--set={INGRESS},console.port=80,{controller}")
    (rule,) = manifests["Ingress/deckhand-console"]["spec"]["rules"]
    backend = rule["http"]["paths"][0]["backend"]["service"]
    ports = {port["name"]: port for port in manifests[f"Service/{backend['name']}"]["spec"]["ports"]}
    served = ports[backend["port"]["name"]]
    container = agent_container(manifests)
    listening = {port["name"]: port["containerPort"] for port in container["ports"]}[served["targetPort"]]
    assert served["port"] == 80 and f"--web-listen=0.0.0.0:{listening}" in container["args"]

    api, web = manifests["NetworkPolicy/deckhand-agent"]["spec"]["ingress"]
    assert web["ports"] == [{"port": listening}]
    assert web["from"] == [*api["from"], {"podSelector": {"matchLabels": {"app": "proxy"}}}]


@pytest.mark.parametrize(
    ("values", "url"),
    [
        (INGRESS, "http://deckhand.test"),
        (f"{INGRESS},console.ingress.tlsSecretName=tls", "https://deckhand.test"),
        (f"{INGRESS},console.url=https://deckhand.test:8443/", "https://deckhand.test:8443"),
        ("console.enabled=true,console.url=https://own.test", "https://own.test"),
    ],
)
def test_the_console_knows_its_public_url(values: str, url: str) -> None:
    assert f"--web-url={url}" in agent_container(render(f"--set={values},{NO_POLICY}"))["args"]


def test_a_new_access_file_is_kept_to_the_letter_and_changes_no_pod() -> None:
    text = "  # <indented> & \"quoted\"\n[[policy.rule]]\narguments = '^\\d+$'\n"
    before = render("--set=access.file=[teams.blue]")
    after = render("--set-file=access.file=/dev/stdin", stdin=text)
    assert after["ConfigMap/deckhand-access"]["data"] == {"access.toml": text}
    assert [name for name in after if after[name] != before[name]] == ["ConfigMap/deckhand-access"]


def test_an_access_file_can_come_from_the_operators_config_map() -> None:
    manifests = render("--set=access.configMapName=own")
    sources = agent_pod(manifests)["volumes"][0]["projected"]["sources"]
    assert [source["configMap"]["name"] for source in sources if "configMap" in source] == ["own"]
    assert "--access=/etc/deckhand/access.toml" in agent_container(manifests)["args"]
    assert "ConfigMap/deckhand-access" not in manifests


def test_only_the_agent_has_the_secret_of_the_webhooks() -> None:
    manifests = render("--set=webhooks.secretName=signing-key,runPods.images={*}")
    assert [name for name in manifests if "signing-key" in str(manifests[name])] == [
        "Deployment/deckhand-agent"
    ]


def test_only_the_agent_has_the_keys_of_the_bucket() -> None:
    values = "--set=blobs.url=s3://bucket,blobs.secretName=s3-keys,runPods.images={*}"
    (holder,) = (part for part in output(*TEMPLATE, values).split("\n---\n") if "s3-keys" in part)
    assert "templates/agent/deployment.yaml" in holder


def test_sandboxes_in_a_user_namespace_need_no_root() -> None:
    rendered = output(*TEMPLATE, "--set=pool.sandboxes.enabled=true,pool.sandboxes.hostUsers=false")
    assert "hostUsers: false" in rendered and "procMount: Unmasked" in rendered
    assert "runAsUser: 0" not in rendered and "SYS_ADMIN" not in rendered and "setpriv" not in rendered


def test_the_values_in_the_manual_reach_the_manifests() -> None:
    untrusted, sandboxes, blobs, console, teams, tls, authority, network = (
        output(*TEMPLATE, "--values=-", stdin=values) for values in examples("yaml")
    )
    assert '"runtimeClassName": "gvisor"' in untrusted and "deckhand-pool" not in untrusted
    assert "--require-sandbox" in sandboxes and "--allow-workdirs=/srv/project" in sandboxes
    assert "claimName: project" in sandboxes and "mountPath: /srv/project" in sandboxes
    assert "--blobs=s3://deckhand/production" in blobs and 'AWS_REGION, value: "eu-west-1"' in blobs
    assert 'ingressClassName: "nginx"' in console and 'secretName: "console-tls"' in console
    assert 'proxy-buffering: "off"' in console and "metadata.name: ingress-nginx" in console
    assert "[teams.research]" in teams and "--webhook=research=https://hooks.example.com/deckhand" in teams
    assert tls.count("--tls-client-ca=") == 2
    assert "mountPath: /etc/authority" in authority and authority.count("name: authority") == 3
    assert "metadata.name: research" in network and "0.0.0.0/0" not in network
