"""Lists and downloads the assets of GitHub releases."""

import time
from contextlib import closing
from typing import TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from murmur.artifacts.archive import MAX_ARCHIVE_BYTES, Archive
from murmur.artifacts.identity import split_platform
from murmur.artifacts.package import LIMITS
from murmur.artifacts.registry import GitHubRepository
from murmur.errors import MurError, Notice, Notify
from murmur.network.hosts import is_loopback
from murmur.network.web import web_client
from murmur.progress import BYTES, Work, working

T = TypeVar("T")

MAX_ATTEMPTS = 3
MAX_WAIT = 60  # seconds; a longer wait is for the user to decide
MAX_REDIRECTS = 5
MAX_PAGES = 20  # a release holds at most 1,000 assets
MAX_JSON_BYTES = 16 << 20
TIMEOUT = httpx.Timeout(60, connect=15)


class Asset(BaseModel):
    """One file of a GitHub release, as the API lists it."""

    model_config = ConfigDict(frozen=True)

    name: str
    size: int
    url: str
    digest: str | None = None


class _Release(BaseModel):
    id: int


class _TransientError(MurError):
    """A failure that is worth retrying. `wait` is the delay in seconds that the server asked for."""

    def __init__(self, message: str, hint: str | None, wait: float | None = None) -> None:
        super().__init__("E-REG-006", message, hint)
        self.wait = wait


class Releases:
    """A client for the releases of one repository.

    Each is listed only once, since GitHub limits the rate of requests.
    """

    def __init__(self, repository: GitHubRepository, notify: Notify) -> None:
        self.repository = repository
        self._notify = notify
        self._api = httpx.URL(repository.api_url)
        self._known: dict[str | None, list[Asset] | None] = {}
        headers = {"user-agent": "mur", "x-github-api-version": "2022-11-28", "accept-encoding": "identity"}
        self._client = web_client(httpx.Client, self._api, headers=headers, timeout=TIMEOUT)

    def assets(self, tag: str | None) -> list[Asset] | None:
        """Lists a release's assets: the latest one's if `tag` is None.

        Returns None if there is no such release, or it is hidden from us.
        """
        if tag not in self._known:
            self._known[tag] = self._list(tag)
        return self._known[tag]

    def download(self, asset: Asset) -> Archive:
        """Downloads an asset, and checks it against the size and hash that its release lists."""
        place = f"{asset.name} from {self.repository.name}"
        if asset.size > MAX_ARCHIVE_BYTES:
            raise MurError("E-REG-002", f"{place} is too large: {LIMITS}")
        with working(self._notify, f"downloading {asset.name}", Work(BYTES, asset.size, is_steady=True)) as work:
            answer = self._get(asset.url, "application/octet-stream", asset.size, work)
        if answer is None:
            raise MurError("E-REG-001", f"{place} is listed, but cannot be found", "try again")
        archive = Archive(answer[0], split_platform(asset.name)[1], place)
        method, _, digest = (asset.digest or "").partition(":")
        if len(archive.data) != asset.size or (method == "sha256" and digest != archive.sha256):
            raise MurError("E-REG-002", f"{place} does not have the size and hash that its release lists", "try again")
        return archive

    def close(self) -> None:
        self._client.close()

    def _list(self, tag: str | None) -> list[Asset] | None:
        base = f"{self.repository.api_url}/repos/{self.repository.name}/releases"
        release, _ = self._json(f"{base}/tags/{quote(tag, safe='')}" if tag else f"{base}/latest", _Release)
        if release is None:
            return None
        assets: list[Asset] = []
        url: str | None = f"{base}/{release.id}/assets?per_page=100"
        for _page in range(MAX_PAGES):
            if not url:
                return assets
            listed, url = self._json(url, list[Asset])
            assets += listed or []
        raise self._failure("lists assets without end")

    def _json(self, url: str, shape: type[T]) -> tuple[T | None, str | None]:
        answer = self._get(url, "application/vnd.github+json", MAX_JSON_BYTES)
        try:
            return (TypeAdapter(shape).validate_json(answer[0]), answer[1]) if answer else (None, None)
        except ValidationError:
            raise self._failure("does not answer as GitHub's API does", "check the API's URL") from None

    def _get(self, url: str, accept: str, limit: int, work: Work | None = None) -> tuple[bytes, str | None] | None:
        """Fetches a URL, with retries. Returns the body and the next page's URL, or None for a 404."""

        def attempt() -> tuple[bytes, str | None] | None:
            try:
                with closing(self._follow(httpx.URL(url), accept)) as response:
                    if response.status_code == httpx.codes.NOT_FOUND:
                        return None
                    if not response.is_success:
                        raise self._explain(response)
                    return self._read(response, limit, work or Work()), response.links.get("next", {}).get("url")
            except (httpx.RequestError, httpx.InvalidURL) as error:
                message = f"cannot fetch from {self._api.netloc.decode()}: {str(error) or type(error).__name__}"
                raise _TransientError(message, "check the network, and any proxy") from None

        retrying = Retrying(
            retry=retry_if_exception_type(_TransientError),
            stop=stop_after_attempt(MAX_ATTEMPTS),
            wait=_retry_delay,
            before_sleep=self._announce_retry,
            reraise=True,
        )
        return retrying(attempt)

    def _follow(self, url: httpx.URL, accept: str) -> httpx.Response:
        """Sends a GET and follows its redirects.

        The token goes to the API's own origin alone, whether a URL came from a redirect, a link or a listing.
        """
        for _ in range(MAX_REDIRECTS + 1):
            if url.scheme != "https" and not (self._api.scheme == url.scheme and is_loopback(url.host)):
                raise self._failure(f"points to {url.scheme}://{url.host}, which is not https")
            headers = {"accept": accept}
            if self.repository.token and self._is_api(url):
                headers["authorization"] = f"Bearer {self.repository.token}"
            response = self._client.send(self._client.build_request("GET", url, headers=headers), stream=True)
            if not response.next_request:
                return response
            response.close()
            url = response.next_request.url
        raise self._failure("redirects without end")

    def _is_api(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._api.scheme, self._api.netloc)

    def _read(self, response: httpx.Response, limit: int, work: Work) -> bytes:
        body = bytearray()
        for piece in response.iter_raw():
            body += piece
            work.done = len(body)
            if len(body) > limit:
                raise self._failure(f"sent more than the {limit:,} bytes that were expected")
        return bytes(body)

    def _explain(self, response: httpx.Response) -> MurError:
        status, server = response.status_code, response.url.netloc.decode()
        if (wait := _rate_limit_wait(response)) is not None:
            message = f"the rate limit of {server} is used up for {wait:,.0f} s"
            hint = "try again then" if self.repository.token else "export GITHUB_TOKEN, which raises the limit"
            return _TransientError(message, hint, wait) if wait <= MAX_WAIT else MurError("E-REG-006", message, hint)
        message = f"{server} answered {status} {httpx.codes.get_reason_phrase(status)} for {self.repository.name}"
        if response.is_server_error:
            return _TransientError(message, "try again later")
        hint = "check that the token has not expired, and that it may read the repository's contents"
        return MurError("E-REG-006", message, hint if status in (401, 403) and self._is_api(response.url) else None)

    def _announce_retry(self, state: RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        self._notify(Notice("note", f"{error}; trying again in {state.upcoming_sleep:.1f} s"))

    def _failure(self, problem: str, hint: str | None = None) -> MurError:
        return MurError("E-REG-006", f"{self.repository.api_url} {problem}", hint)


def _rate_limit_wait(response: httpx.Response) -> float | None:
    if response.status_code not in (403, 429):
        return None
    after, reset = (response.headers.get(name, "")[:12] for name in ("retry-after", "x-ratelimit-reset"))
    if after.isdecimal():
        return int(after)
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 1)
    return MAX_WAIT if response.status_code == 429 else None


def _retry_delay(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "wait", None)
    return state.attempt_number / 2 if asked is None else float(asked)
