"""Bedrock, Azure and Vertex AI: their paths, and their usual credentials."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest
import streams
from authority import Authority
from harness import BIN
from scripted_model import DONE

from .protocols import ANTHROPIC, CHAT, GEMINI, RESPONSES
from .readings import assert_refused, told
from .scripts import in_order, typing

SECRET = "wJalrXUtnFEMI7K7MDENGbPxRfiCY9z8y7x6w5v4"
AWS = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "eu-west-3"}
CLAUDE = "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0"
ARN = "arn:aws:bedrock:ap-south-1:123456789012:application-inference-profile/abc"


def run(scratch, name, turns, *flags, env, suffix=""):
    model = scratch.model(in_order(*turns))
    model.url = model.url.removesuffix("/v1") + suffix
    return model, scratch.run(model, *flags, name=name, env=env)


def botocores_signature(model, request, region, token=None):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    names = ("content-type", "x-amz-date", "x-amz-security-token")
    headers = {name: request.headers[name] for name in names if name in request.headers}
    theirs = AWSRequest("POST", model.url + request.path, headers, request.raw)
    theirs.context["timestamp"] = request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKIDEXAMPLE", SECRET, token), "bedrock", region)
    signature = signer.signature(signer.string_to_sign(theirs, signer.canonical_request(theirs)), theirs)
    signed = signer.signed_headers(signer.headers_to_sign(theirs))
    return (
        f"AWS4-HMAC-SHA256 Credential={signer.scope(theirs)}, SignedHeaders={signed}, Signature={signature}"
    )


@pytest.mark.parametrize(
    ("name", "protocol", "path", "region"),
    [
        (
            CLAUDE,
            ANTHROPIC,
            "/model/us.anthropic.claude-haiku-4-5-20251001-v1%3A0/invoke-with-response-stream",
            "eu-west-3",
        ),
        (
            f"bedrock/converse/{ARN}",
            ANTHROPIC,
            f"/model/{ARN.replace(':', '%3A').replace('/', '%2F')}/invoke-with-response-stream",
            "ap-south-1",
        ),
        ("bedrock/openai.gpt-oss-120b-1:0", CHAT, "/openai/v1/chat/completions", "eu-west-3"),
        (
            "bedrock/sa-east-1/anthropic.m",
            ANTHROPIC,
            "/model/anthropic.m/invoke-with-response-stream",
            "sa-east-1",
        ),
    ],
    ids=["claude", "arn", "another publisher", "a region"],
)
@pytest.mark.parametrize("token", [None, "IQoJb3JpZ2luX2VjE7a8b9c0/+="])
def test_bedrocks_signature_is_botocores(scratch, name, protocol, path, region, token):
    turns = [protocol.answer(typing("echo é")), protocol.answer(DONE)]
    model, ended = run(scratch, name, turns, env={**AWS, "AWS_SESSION_TOKEN": token})
    ended.expect("completed")
    for request in model.requests:
        assert (request.path, request.headers.get("x-amz-security-token")) == (path, token)
        assert request.headers["authorization"] == botocores_signature(model, request, region, token)


def test_bedrock_gets_claudes_body_in_its_own_form_and_the_shell_no_secret(scratch):
    model, ended = run(scratch, CLAUDE, [ANTHROPIC.answer(typing("env")), ANTHROPIC.answer(DONE)], env=AWS)
    assert ended.expect("completed")["cost_usd"] > 0
    body = model.requests[0].body
    assert body.keys() == {"anthropic_version", "max_tokens", "messages"}
    assert body["anthropic_version"] == "bedrock-2023-05-31"
    assert "AWS_REGION=" in told(model, 1) and "AWS_SECRET_ACCESS_KEY" not in told(model, 1)


def test_an_aws_profile_gives_the_keys_and_the_region(scratch):
    (scratch.home / ".aws").mkdir()
    (scratch.home / ".aws/config").write_text("[profile work]\nregion = ca-central-1\n")
    keys = f"[work]\naws_access_key_id = AKIDEXAMPLE\naws_secret_access_key = {SECRET}\n"
    (scratch.home / ".aws/credentials").write_text(keys)
    model, _ = run(scratch, CLAUDE, [ANTHROPIC.answer(DONE)], env={"AWS_PROFILE": "work"})
    request = model.requests[0]
    assert request.headers["authorization"] == botocores_signature(model, request, "ca-central-1")


def test_a_bedrock_key_is_a_bearer_token(scratch):
    model, _ = run(
        scratch, CLAUDE, [ANTHROPIC.answer(DONE)], env={**AWS, "AWS_BEARER_TOKEN_BEDROCK": "the-key"}
    )
    assert model.requests[0].headers["authorization"] == "Bearer the-key"


@pytest.mark.parametrize(
    ("exception", "outcome"),
    [
        ("throttlingException", ("incomplete", "llm_unavailable")),
        ("validationException", ("failed", "bad_request")),
    ],
)
def test_an_exception_in_bedrocks_stream_is_an_error(scratch, exception, outcome):
    begun = streams.framed(
        streams.events(ANTHROPIC.answer(typing("touch never"))["body"])[:-2], "/invoke-with-response-stream"
    )
    frame = streams.aws_frame(
        {":message-type": "exception", ":exception-type": exception}, {"message": "Its words."}
    )
    _, ended = run(scratch, CLAUDE, [{"chunks": [*begun, frame]}], "--llm-retries", 0, env=AWS)
    assert "Its words." in ended.expect(*outcome)["detail"] and scratch.read("never") is None


@pytest.mark.parametrize(
    ("name", "env", "cure"),
    [
        (CLAUDE, {}, "AWS_ACCESS_KEY_ID"),
        ("vertex_ai/gemini-3.5-flash", {}, "GOOGLE_APPLICATION_CREDENTIALS"),
        ("azure/ours", {"AZURE_API_BASE": "https://ours.openai.azure.com"}, "AZURE_API_KEY"),
    ],
)
def test_missing_credentials_are_named(scratch, name, env, cure):
    offline = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", BIN / "deckhand"]
    ended = scratch.spawn(*offline, "run", "Task.", "--model", name, "--json", env=env).wait()
    assert cure in ended.expect("failed", "key_refused")["detail"]


DEPLOYMENT = "/openai/deployments/ours/chat/completions?api-version="


@pytest.mark.parametrize(
    ("name", "suffix", "version", "path"),
    [
        ("azure/ours", "", None, DEPLOYMENT + "2025-02-01-preview"),
        ("azure/gpt5_series/ours", "/", "2024-10-21", DEPLOYMENT + "2024-10-21"),
        ("azure/other", DEPLOYMENT + "2025-01-01", "2024-10-21", DEPLOYMENT + "2025-01-01"),
        ("azure/ours", "/openai/v1/", None, "/openai/v1/chat/completions"),
        ("azure/ours", "", "preview", "/openai/v1/chat/completions"),
        ("azure/responses/ours", "", "2024-10-21", "/openai/v1/responses"),
    ],
)
def test_azure_takes_each_form_of_its_address(scratch, name, suffix, version, path):
    protocol = RESPONSES if "responses" in name else CHAT
    env = {"AZURE_API_KEY": "the-key", "AZURE_API_VERSION": version}
    model, ended = run(scratch, name, [protocol.answer(DONE)], env=env, suffix=suffix)
    ended.expect("completed")
    assert (model.requests[0].path, model.requests[0].headers["api-key"]) == (path, "the-key")


@pytest.mark.parametrize("deployment", ["ours", "gpt-4o-mini"])
def test_an_azure_deployment_is_priced_by_the_model_that_answers(scratch, deployment):
    turn = CHAT.answer(DONE)
    turn["body"]["model"] = "gpt-5.2-2025-12-11"
    budgets = ("--max-steps", 1, "--max-cost", 1)
    _, ended = run(scratch, f"azure/{deployment}", [turn], *budgets, env={"AZURE_API_KEY": "the-key"})
    assert ended.json["cost_usd"] == pytest.approx((400 * 1.75 + 600 * 0.175 + 50 * 14) / 1e6)


@contextmanager
def token_server(context=None, access_token="the-token"):
    """Gives its URL, and the forms that it is sent."""
    forms = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            forms.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            token = {
                "access_token": access_token,
                "token_type": "Bearer",
                "expires_in": 3600,
                "ext_expires_in": 3600,
            }
            data = json.dumps(token).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}", forms
        server.shutdown()


def service_principal(url, authority):
    env = {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client", "AZURE_CLIENT_SECRET": SECRET}
    return env | {"AZURE_AUTHORITY_HOST": url, "SSL_CERT_FILE": str(authority.ca)}


def test_no_part_of_a_long_token_that_an_error_quotes_is_shown(scratch):
    token = "eyJ0eXAiOiJKV1Qi" * 100
    refusal = {"status": 401, "body": {"error": {"message": f"The token {token} has the wrong audience."}}}
    authority = Authority(scratch.home)
    with token_server(authority.serving(), token) as (url, _):
        _, ended = run(scratch, "azure/ours", [refusal], env=service_principal(url, authority))
    detail = ended.expect("failed", "key_refused")["detail"]
    assert "The token [redacted] has the wrong audience." in detail


def test_an_azure_service_principal_gets_one_token_for_all_its_calls(scratch):
    authority = Authority(scratch.home)
    with token_server(authority.serving()) as (url, forms):
        model, ended = run(scratch, "azure/ours", [DONE], env=service_principal(url, authority))
    ended.expect("completed")
    (form,) = forms
    assert (form["client_secret"], form["scope"]) == (
        [SECRET],
        ["https://cognitiveservices.azure.com/.default"],
    )
    assert [request.headers["authorization"] for request in model.requests] == ["Bearer the-token"] * 2


@pytest.mark.parametrize(
    ("name", "protocol", "location", "path"),
    [
        (
            "gemini-3.5-flash",
            GEMINI,
            None,
            "global/publishers/google/models/gemini-3.5-flash:streamGenerateContent?alt=sse",
        ),
        (
            "claude-opus-5",
            ANTHROPIC,
            "us-east5",
            "us-east5/publishers/anthropic/models/claude-opus-5:streamRawPredict",
        ),
        ("meta/llama-4", CHAT, None, "global/endpoints/openapi/chat/completions"),
    ],
    ids=["gemini", "claude", "another publisher"],
)
def test_vertex_is_called_with_a_service_accounts_token_and_project(scratch, name, protocol, location, path):
    key = subprocess.check_output(["openssl", "genpkey", "-quiet", "-algorithm", "RSA"], text=True)
    with token_server() as (url, forms):
        account = {
            "project_id": "ours",
            "private_key": key,
            "client_email": "a@example.org",
            "token_uri": url,
        }
        (scratch.home / "account.json").write_text(json.dumps({"type": "service_account", **account}))
        env = {
            "GOOGLE_APPLICATION_CREDENTIALS": str(scratch.home / "account.json"),
            "VERTEXAI_LOCATION": location,
        }
        model, ended = run(scratch, f"vertex_ai/{name}", [protocol.answer(DONE)], env=env)
    result = ended.expect("completed")
    request = model.requests[0]
    assert (request.path, request.headers["authorization"]) == (
        f"/v1/projects/ours/locations/{path}",
        "Bearer the-token",
    )
    assert len(forms) == 1
    if protocol is ANTHROPIC:
        assert "model" not in request.body and request.body["anthropic_version"] == "vertex-2023-10-16"
        assert result["cost_usd"] == pytest.approx(2 * 1.1 * (400 * 5 + 600 * 0.5 + 50 * 25) / 1e6)


@pytest.mark.parametrize("name", ["azure/../files", "vertex_ai/m?x=1", "bedrock/anthropic.%2e"])
def test_a_name_cannot_lead_to_another_path(scratch, name):
    assert_refused(scratch.run(scratch.model(DONE), name=name), "URL")


def test_a_shared_service_lends_its_cloud_identity_only_if_its_operator_names_the_endpoint(scratch):
    executor = scratch.serve("executor")
    agent = scratch.serve("agent", "--executor", executor.address, env=AWS)
    ended = scratch.deckhand(
        "run", "Task.", "--model", CLAUDE, "--server", agent.address, env={"DECKHAND_STATE": None}
    )
    assert_refused(ended, "--endpoint")
