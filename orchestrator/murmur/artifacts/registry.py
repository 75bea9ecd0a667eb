"""`registry` in config.yaml: the repositories to install from, and which token may go to which server."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from murmur.errors import MurError, Notice, Notify
from murmur.manifest.config import global_config, project_config, read_settings
from murmur.manifest.document import read_document
from murmur.manifest.fields import InvalidValueError, NonBlankText, OneOrMany, Section, Text
from murmur.manifest.variables import UnsetVariableError, expand
from murmur.network.hosts import is_loopback, normalize_host

PUBLIC_API = "https://api.github.com"
API_VARIABLE = "GITHUB_API_URL"
DEFAULT_TOKEN = "${GITHUB_TOKEN}"


def checked_repo(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*/(?!\.\.?$)[A-Za-z0-9._-]+", text):
        raise InvalidValueError(f"{text!r} is not a repository", "write owner/repo, with your own names")
    return text


def _checked_api(text: str) -> str:
    hint = "write https://github.example.com/api/v3"
    try:
        url = urlsplit(text)
        is_private = url.scheme == "https" or (url.scheme == "http" and is_loopback(normalize_host(url.hostname or "")))
        is_plain = url.hostname and url.port != 0 and re.fullmatch(r"[!-~]+", text) and not re.search("[@?#]", text)
    except ValueError:
        raise InvalidValueError("is not a URL", hint) from None
    if not (is_private and is_plain):
        raise InvalidValueError("must be a plain https URL, or an http one on this machine", hint)
    return text.rstrip("/")


class _Source(Section):
    name: NonBlankText = Field(examples=["official"])
    type: Literal["github"] = "github"
    repo: Annotated[NonBlankText, AfterValidator(checked_repo)] = Field(examples=["owner/repo"])
    token: Text | None = Field(None, repr=False)
    api_url: Annotated[NonBlankText, AfterValidator(_checked_api)] | None = None


class _Registry(Section):
    default: NonBlankText | None = None
    sources: OneOrMany[_Source] = Field(default_factory=list)


class _Settings(Section):
    registry: _Registry = Field(default_factory=_Registry)


@dataclass(frozen=True)
class GitHubRepository:
    """A repository to install from, with its API's URL and the token that may be sent there."""

    name: str  # owner/repo
    api_url: str
    token: str | None = field(repr=False)


class Registry:
    """The configured repositories, each with the token that it may be sent.

    A project's file may add repositories. Only the user's file and environment name servers and tokens.
    """

    def __init__(self, project: Path | None, notify: Notify) -> None:
        self._api = _default_api()
        self._user_sources = read_settings(_Settings, lambda _: None, None).registry.sources
        registry = read_settings(_Settings, notify, project).registry
        for index, source in enumerate(registry.sources):
            if project and source not in self._user_sources:
                self._check_project_source(source, project, index, notify)
        if registry.default and registry.default not in [source.name for source in registry.sources]:
            notify(Notice("warning", f"registry.default is {registry.default}, but no source has that name"))
        self._sources = sorted(registry.sources, key=lambda source: source.name != registry.default)

    def repositories(self) -> list[GitHubRepository]:
        """The configured repositories, in the order that they are tried."""
        return [self._with_token(source) for source in self._sources]

    def repository(self, name: str) -> GitHubRepository:
        """The repository of a `github:` reference, with the settings of the user's source for it, if there is one."""
        matching = (source for source in self._user_sources if source.repo.lower() == name.lower())
        return self._with_token(next(matching, _Source(name=name, repo=name)))

    def _with_token(self, source: _Source) -> GitHubRepository:
        api = source.api_url or self._api
        if source in self._user_sources:
            tokens = [source.token]
        else:
            tokens = [own.token for own in self._user_sources if (own.api_url or self._api) == api]
        tokens += [DEFAULT_TOKEN] if api == self._api else []
        return GitHubRepository(source.repo, api, next(filter(None, map(_expanded, tokens)), None))

    def _check_project_source(self, source: _Source, project: Path, index: int, notify: Notify) -> None:
        document = read_document(project_config(project))
        key = ("registry", "sources", index)
        if source.api_url not in (None, self._api, *(own.api_url for own in self._user_sources)):
            message = f"{document.place((*key, 'api_url'))}: a project cannot choose the server {source.api_url}"
            raise MurError("E-MAN-003", message, f"if you trust it, add a source with it to {global_config()}")
        if source.token not in (None, DEFAULT_TOKEN):
            message = f"{document.place((*key, 'token'))}: ignored, since a project cannot choose a secret to send"
            notify(Notice("warning", message, f"export GITHUB_TOKEN, or move the source to {global_config()}"))


def _default_api() -> str:
    try:
        return _checked_api(os.environ.get(API_VARIABLE) or PUBLIC_API)
    except InvalidValueError as rule:
        raise MurError("E-MAN-003", f"{API_VARIABLE} {rule}", rule.hint) from None


def _expanded(token: str | None) -> str | None:
    """An unset variable means no token, since a public repository needs none."""
    try:
        value = expand(token or "", os.environ).strip()
    except UnsetVariableError:
        return None
    if not re.fullmatch(r"[!-~]*", value):
        raise MurError("E-MAN-003", "the GitHub token holds a space or a character that is not ASCII", "copy it again")
    return value or None
