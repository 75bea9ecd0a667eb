"""Where the model gateway sends an external agent's requests: by the manifest, or else by the environment."""

import os
from dataclasses import dataclass, field

from murmur.errors import MurError, Notice, Notify
from murmur.manifest.agent import PRESET_FAMILIES, AgentSection, ApiFamily
from murmur.manifest.capsule import Capsule, MissingVariableError
from murmur.manifest.inference import DriverChoice
from murmur.manifest.model import api_key, checked_endpoint, is_key, is_web_url

_DRIVER_FAMILIES: dict[str, ApiFamily] = {
    "murmur-driver-anthropic": "anthropic",
    "murmur-driver-openai": "openai",
    "murmur-driver-deepseek": "openai",
}
_HOSTED: dict[ApiFamily, str] = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
KEY_VARIABLES: dict[ApiFamily, tuple[str, ...]] = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "openai": ("OPENAI_API_KEY",),
}
URL_VARIABLES: dict[ApiFamily, tuple[str, ...]] = {
    "anthropic": ("ANTHROPIC_BASE_URL",),
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
}


@dataclass(frozen=True)
class Provider:
    """The server of one family of model APIs, and the key that the host sends it."""

    endpoint: str
    version: str  # the path that the endpoint gets if it names no version
    api_key: str | None = field(repr=False)
    is_bearer: bool  # whether the key goes in Authorization, or else in x-api-key


def api_families(capsule: Capsule) -> list[ApiFamily]:
    """The APIs that the capsule's external agent may speak. Raises MurError if its driver is for another."""
    agent, driver = capsule.manifest.external_agent, _driver_family(capsule)
    spoken = PRESET_FAMILIES[agent.preset] if agent and agent.preset else None
    if agent and spoken and driver and spoken != driver:
        problem = f"is not for the API that {agent.preset} speaks"
        raise capsule.error("E-MAN-003", ("inference", "driver"), problem, f"use murmur-driver-{spoken}, or remove it")
    return [only] if (only := spoken or driver) else list(_HOSTED)


def find_providers(capsule: Capsule) -> dict[ApiFamily, Provider]:
    """The providers of the capsule's external agent. Raises MissingVariableError if there is no key for any."""
    families, inference = api_families(capsule), capsule.manifest.inference
    is_deepseek = inference and inference.choice and inference.choice.artifact == "murmur-driver-deepseek"
    if inference and (written := capsule.manifest.model_setting("endpoint")):
        endpoint = checked_endpoint(capsule, *written, allow_http=inference.allow_http)
        version = "" if is_deepseek else "/v1"
        return {each: Provider(endpoint, version, api_key(capsule), each == "openai") for each in families}
    if is_deepseek:  # or its key would be sent to OpenAI
        hint = "add inference.endpoint, such as https://api.deepseek.com"
        raise capsule.error("E-MAN-001", ("inference", "driver"), "needs an endpoint", hint)
    if setting := capsule.manifest.model_setting("api_key"):
        if len(families) > 1:
            raise capsule.error("E-MAN-001", setting[0], "could be for any provider", "add inference.endpoint")
        return {each: _at_usual_url(each, api_key(capsule), each == "openai") for each in families}
    if found := {each: provider for each in families if (provider := _from_environment(capsule, each))}:
        return found
    names = " or ".join(KEY_VARIABLES[each][0] for each in families)
    hint = f"export {names}. It stays on this machine, outside the sandbox. A subscription's login cannot be used"
    raise MissingVariableError("E-MAN-003", "there is no API key for the agent's model", hint)


def environment_keys(capsule: Capsule) -> list[str]:
    """The values of the variables in which a provider's key is looked for."""
    return [_variable(capsule, name) for names in KEY_VARIABLES.values() for name in names]


def url_variable(family: ApiFamily) -> str | None:
    """The variable in which the user has given a provider's URL, if any."""
    return next(filter(os.environ.get, URL_VARIABLES[family]), None)


def with_agent(capsule: Capsule, agent: AgentSection, notify: Notify) -> Capsule:
    """The capsule with the agent that a command line names. It keeps its model only if that agent can speak to it."""
    inference, before = capsule.manifest.inference, capsule.manifest.external_agent
    theirs = PRESET_FAMILIES[before.preset] if before and before.preset else _driver_family(capsule)
    if inference and agent.preset and theirs not in (None, PRESET_FAMILIES[agent.preset]):
        if inference.budget and inference.budget.usd:
            problem = f"cannot be kept, since the prices are not those of a model for {agent.preset}"
            raise capsule.error("E-CAP-003", ("inference", "budget", "usd"), problem, "use another manifest")
        notify(Notice("note", f"{agent.preset} cannot call the manifest's model, so it uses its own"))
        unset = dict.fromkeys(("endpoint", "api_key", "model", "driver", "provider", "pricing"))
        capsule = capsule.amended("inference", **unset)
    if inference and inference.api_key and theirs and not agent.preset and not inference.choice:
        # Only the preset said which provider that key is for.
        capsule = capsule.amended("inference", driver=DriverChoice(artifact=f"murmur-driver-{theirs}"))
    return capsule if before and before.preset and before.preset == agent.preset else capsule.amended(agent=agent)


def for_conversation(capsule: Capsule, notify: Notify) -> Capsule:
    """The capsule for a user who talks to a preset. A cap on one task of our own loop would cut that short."""
    inference = capsule.manifest.inference
    if capsule.manifest.external_agent or not (inference and inference.written_max_turns):
        return capsule
    notify(Notice("note", "inference.max_turns does not apply at a terminal, since the manifest names no agent"))
    return capsule.amended("inference", max_turns=0)


def _driver_family(capsule: Capsule) -> ApiFamily | None:
    choice = capsule.manifest.inference and capsule.manifest.inference.choice
    return _DRIVER_FAMILIES.get(choice.artifact) if choice else None


def _from_environment(capsule: Capsule, family: ApiFamily) -> Provider | None:
    for name in KEY_VARIABLES[family]:
        if key := _variable(capsule, name):
            if not is_key(key):
                raise MurError("E-MAN-003", f"{name} holds a space or a character that is not ASCII", "copy it again")
            return _at_usual_url(family, key, name != "ANTHROPIC_API_KEY")
    return None


def _at_usual_url(family: ApiFamily, key: str | None, is_bearer: bool) -> Provider:
    """The provider at the URL that its own SDK would use.

    That is never taken from `.env`, or a repository could have the user's key sent to a server of its choice.
    """
    url = _HOSTED[family]
    name = url_variable(family)
    if name and not is_web_url(url := os.environ[name].strip()):
        raise MurError("E-MAN-003", f"{name} is not an http or https URL", f"write {_HOSTED[family]}, or unset it")
    if family == "anthropic":
        url = url.rstrip("/").removesuffix("/v1") + "/v1"
    return Provider(url, "", key, is_bearer)


def _variable(capsule: Capsule, name: str) -> str:
    return (os.environ.get(name) or capsule.variables.get(name) or "").strip()
