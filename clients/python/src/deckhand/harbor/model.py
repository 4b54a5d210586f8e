"""A model as Harbor names it, which is LiteLLM's way, turned into one of Deckhand's providers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from harbor.agents.agent_auth_resolution import (
    PROVIDERS,
    ModelConnectionSpec,
    ProviderAccess,
    ResolvedModelConnection,
)
from harbor.models.model_api_format import ModelApiFormat

KEY_VARIABLES = {
    "openai": "OPENAI_API_KEY",
    "openai-responses": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
}

PROTOCOLS = {
    ModelApiFormat.OPENAI_CHAT_COMPLETIONS: "openai",
    ModelApiFormat.OPENAI_RESPONSES: "openai-responses",
    ModelApiFormat.ANTHROPIC_MESSAGES: "anthropic",
}

# LiteLLM speaks a protocol of their own to these, so their URL is not one for Chat Completions.
FOREIGN = {"amazon-bedrock", "azure", "cohere", "ollama", "ollama_chat", "sagemaker", "vertex_ai"}

CONNECTION = ModelConnectionSpec(
    supported_api_formats=list(PROTOCOLS), base_url_destination_names={"default": None}
)


def connection_spec(model_name: str | None) -> ModelConnectionSpec:
    """Only a server of the user's own borrows OpenAI's variables: no key goes to another vendor."""
    if not (model_name or "").startswith("hosted_vllm/"):
        return CONNECTION
    keys, urls = ["HOSTED_VLLM_API_KEY", "OPENAI_API_KEY"], ["HOSTED_VLLM_API_BASE", "OPENAI_BASE_URL"]
    return replace(CONNECTION, agent_provider_access=ProviderAccess(keys, [*urls, "OPENAI_API_BASE"]))


@dataclass(frozen=True)
class Model:
    name: str
    """PROVIDER/NAME, as Deckhand writes it."""
    base_url: str | None
    keys: dict[str, str] = field(repr=False)
    """The variable that the agent service reads its key from, if there is a key."""

    @classmethod
    def of(cls, connection: ResolvedModelConnection) -> Model:
        vendor, name = connection.provider, connection.model_id
        if not name:
            raise ValueError("Deckhand needs a model; pass -m PROVIDER/NAME")
        if vendor is None and "/" in name:
            vendor, name = name.split("/", 1)
        chosen = connection.model_api_format
        if chosen is None and vendor in FOREIGN:
            raise ValueError(
                f"Deckhand does not speak the protocol of {vendor}; if the server also speaks OpenAI's or "
                "Anthropic's, pass --api-format and --base-url"
            )
        provider = PROTOCOLS[chosen] if chosen else vendor if vendor in KEY_VARIABLES else "openai"
        url = connection.user_supplied_base_url or None
        if url is None and vendor != provider.removesuffix("-responses"):
            public = PROVIDERS.get(vendor or "", ProviderAccess()).base_urls
            url = public.get(chosen or ModelApiFormat.OPENAI_CHAT_COMPLETIONS)
            if url is None:
                raise ValueError(
                    f"no URL is known for the model {connection.model_id}; pass --ak api_base=URL"
                )
        # LiteLLM adds the version to an Anthropic URL, and Deckhand's base URL includes it.
        if url and provider == "anthropic":
            url = url.rstrip("/").removesuffix("/v1/messages").removesuffix("/v1") + "/v1"
        keys = {KEY_VARIABLES[provider]: connection.api_key} if connection.api_key else {}
        return cls(f"{provider}/{name}", url, keys)
