"""The spans of a window, from Tempo's query API."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import httpx

from murmur.errors import MurError, Notice, Notify
from murmur.network.web import web_client
from murmur.telemetry.endpoints import TRACES_PATH, Endpoint
from murmur.telemetry.span import SESSION, Span
from murmur.telemetry.topology.replies import Hit, parse_search, parse_trace
from murmur.telemetry.topology.window import Window
from murmur.text import shorten

CONCURRENCY = 8
LIMIT = 500
LONGEST_SEARCH = 168 * 3600  # Tempo refuses more
OTLP_PORTS = (4317, 4318)
TIMEOUT = httpx.Timeout(30, connect=5)

_ADDRESS_HINT = "--otel-endpoint is Tempo's query API, such as http://localhost:3200"


@dataclass(frozen=True)
class _Search:
    start: int
    end: int
    limit: int = LIMIT

    def narrowed(self, hits: list[Hit]) -> list["_Search"]:
        """Returns the further searches that are needed if this one hit its limit, since Tempo has no paging."""
        if len(hits) < self.limit:
            return []
        middle = (self.start + self.end) // 2
        if middle == self.start or sum(hit.covers(middle) for hit in hits) > len(hits) // 2:
            return [replace(self, limit=self.limit * 2)]  # both halves would find the same traces
        return [replace(self, end=middle), replace(self, start=middle)]


def fetch_spans(address: str, window: Window, notify: Notify) -> list[Span]:
    """Returns the spans of every session in the window. A trace that cannot be fetched is left out, with a warning."""
    try:
        endpoint, url = Endpoint.parse(address), httpx.URL(address)
    except (ValueError, httpx.InvalidURL):
        raise MurError("E-TOP-001", "the endpoint is not an http or https URL", _ADDRESS_HINT) from None
    client = web_client(httpx.Client, url, timeout=TIMEOUT)
    with client, ThreadPoolExecutor(CONCURRENCY) as pool:
        tempo = _Tempo(client, endpoint)
        tempo.check_ready()
        starts = range(window.start, window.end, LONGEST_SEARCH)
        searches = [_Search(start, min(start + LONGEST_SEARCH, window.end)) for start in starts]
        trace_ids: set[str] = set()
        while searches:
            results = list(zip(searches, pool.map(tempo.search, searches), strict=True))
            trace_ids.update(hit.trace_id for _, hits in results for hit in hits)
            searches = [narrower for search, hits in results for narrower in search.narrowed(hits)]
        traces = list(pool.map(tempo.trace, sorted(trace_ids)))
    if problems := [trace for trace in traces if isinstance(trace, MurError)]:
        if sum(problem.code == "E-TOP-003" for problem in problems) == len(traces):
            raise problems[0]  # an empty page would say that there were no sessions
        message = f"{len(problems)} of {len(traces)} trace(s) could not be fetched, and are left out"
        notify(Notice("warning", f"{message}: {problems[0].message}"))
    return [span for trace in traces if isinstance(trace, list) for span in trace]


def _mistaken_port(endpoint: Endpoint) -> MurError:
    message = f"port {endpoint.port} is where spans are sent, and Tempo answers queries on another"
    return MurError("E-TOP-001", message, _ADDRESS_HINT)


class _Tempo:
    def __init__(self, client: httpx.Client, endpoint: Endpoint) -> None:
        self._client = client
        self._endpoint = endpoint

    def check_ready(self) -> None:
        try:
            response = self._get("/ready")
        except MurError:
            if self._endpoint.port in OTLP_PORTS:
                raise _mistaken_port(self._endpoint) from None
            raise
        if response.status_code == 503:
            message = f"Tempo at {self._endpoint} is not ready: {_summary(response)}"
            raise MurError("E-TOP-001", message, "it may have just started; try again in 15 s")
        if response.status_code != 200:
            if self._takes_spans():
                raise _mistaken_port(self._endpoint)
            raise MurError("E-TOP-001", f"{self._endpoint.at('/ready')} answered {_summary(response)}", _ADDRESS_HINT)

    def search(self, search: _Search) -> list[Hit]:
        query = f'{{ name = "{SESSION}" }}'
        response = self._get("/api/search", q=query, limit=search.limit, start=search.start, end=search.end)
        if response.status_code != 200:
            hint = "try a shorter --window, and see Tempo's log"
            raise MurError("E-TOP-002", f"Tempo refused the search: {_summary(response)}", hint)
        try:
            return parse_search(response.content)
        except ValueError:
            raise self._unexpected_reply("the search", response) from None

    def trace(self, trace_id: str) -> list[Span] | MurError:
        try:
            response = self._get(f"/api/traces/{trace_id}")
        except MurError as error:
            return error
        if response.status_code != 200:
            return MurError("E-TOP-002", f"for {trace_id}, Tempo answered {_summary(response)}")
        try:
            return parse_trace(trace_id, response.content)
        except ValueError:
            return self._unexpected_reply(f"for trace {trace_id}", response)

    def _unexpected_reply(self, what: str, response: httpx.Response) -> MurError:
        message = f"{self._endpoint} did not answer {what} as Tempo does: {_summary(response)}"
        return MurError("E-TOP-003", message, _ADDRESS_HINT)

    def _takes_spans(self) -> bool:
        return self._endpoint.port in OTLP_PORTS or self._get(TRACES_PATH).status_code == 405

    def _get(self, path: str, **query: str | int) -> httpx.Response:
        try:
            return self._client.get(self._endpoint.at(path).url, params=query, headers={"Accept": "application/json"})
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            hint = "`mur observe up` starts one here; --workdir DIR draws the graph from trace files instead"
            raise MurError("E-TOP-001", f"cannot reach Tempo at {self._endpoint}: {error}", hint) from None


def _summary(response: httpx.Response) -> str:
    return f"{response.status_code} {shorten(' '.join(response.text.split()), 160) or response.reason_phrase}"
