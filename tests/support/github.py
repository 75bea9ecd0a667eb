"""A stand-in for GitHub's releases API, and for the separate server that its downloads redirect to."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "ghp_the_only_token_that_the_stand_in_knows"


@dataclass
class Asset:
    repo: str
    name: str
    data: bytes
    digest: str | None


@dataclass
class Release:
    repo: str
    tag: str
    asset_ids: list[int]


@dataclass(frozen=True)
class Request:
    server: str  # api or storage
    path: str
    authorization: str | None


@dataclass
class Answer:
    status: int
    body: bytes | dict | list = b""
    headers: dict = field(default_factory=dict)


class GitHub:
    """It wants a User-Agent, hides private repositories, pages its lists, and gives JSON unless asked for bytes."""

    def __init__(self):
        self.requests = []
        self.private = set()
        self.renamed = {}
        self.next_answers = []  # given by the API, in order, before it goes back to normal
        self.redirects = True
        self.stalls = False  # each download stops halfway, until the stand-in closes
        self.stalled = threading.Event()
        self._closing = threading.Event()
        self._releases = []
        self._assets = []
        self._servers = [self._serve("api", self._api), self._serve("storage", self._storage)]
        origin, self.storage_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        self.url = f"{origin}/api/v3"

    def release(self, repo, tag, assets, digests=True):
        """The last one made is the latest. Returns its assets, for a test to tamper with."""
        made = [
            Asset(repo, name, data, f"sha256:{hashlib.sha256(data).hexdigest()}" if digests else None)
            for name, data in assets.items()
        ]
        self._releases.append(Release(repo, tag, [len(self._assets) + index for index in range(len(made))]))
        self._assets += made
        return made

    def close(self):
        self._closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _api(self, url, headers):
        if self.next_answers:
            return self.next_answers.pop(0)
        if not headers["user-agent"]:
            return Answer(403, b"Please make sure your request has a User-Agent header")
        if headers["authorization"] not in (None, f"Bearer {TOKEN}"):
            return Answer(401, {"message": "Bad credentials"})
        match = re.fullmatch(r"/api/v3/repos/([^/]+/[^/]+)/releases/(.+)", url.path)
        if match and match[1] in self.renamed:
            moved = f"{self.url}/repos/{self.renamed[match[1]]}/releases/{match[2]}?{url.query}"
            return Answer(301, {"message": "Moved Permanently"}, {"location": moved})
        visible = match and (match[1] not in self.private or headers["authorization"])
        return (visible and self._route(match[1], match[2], url, headers)) or Answer(404, {"message": "Not Found"})

    def _route(self, repo, route, url, headers):
        releases = {index: release for index, release in enumerate(self._releases) if release.repo == repo}
        for index, release in reversed(releases.items()):
            if unquote(route) in ("latest", f"tags/{release.tag}"):
                return Answer(200, {"id": index, "tag_name": release.tag, "assets": self._describe(release.asset_ids)})
            if route == f"{index}/assets":
                return self._page(self._describe(release.asset_ids), f"{self.url}/repos/{repo}/releases/{route}", url)
            for asset_id in release.asset_ids:
                if route == f"assets/{asset_id}":
                    return self._download(asset_id, headers)
        return None

    def _page(self, items, base, url):
        query = {name: int(values[0]) for name, values in parse_qs(url.query).items()}
        size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
        link = {"link": f'<{base}?per_page={size}&page={page + 1}>; rel="next"'} if page * size < len(items) else {}
        return Answer(200, items[(page - 1) * size : page * size], link)

    def _describe(self, asset_ids):
        return [
            {
                "id": index,
                "name": asset.name,
                "size": len(asset.data),
                "digest": asset.digest,
                "url": f"{self.url}/repos/{asset.repo}/releases/assets/{index}",
            }
            for index, asset in ((index, self._assets[index]) for index in asset_ids)
        ]

    def _download(self, asset_id, headers):
        if headers["accept"] != "application/octet-stream":
            return Answer(200, self._describe([asset_id])[0])
        if self.redirects:
            return Answer(302, headers={"location": f"{self.storage_url}/{asset_id}?signature=signed"})
        return Answer(200, self._assets[asset_id].data)

    def _storage(self, url, headers):
        if headers["authorization"] or url.query != "signature=signed":
            return Answer(400, b"Only one auth mechanism allowed")
        return Answer(200, self._assets[int(url.path[1:])].data)

    def _serve(self, name, answer_for):
        github = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                github.requests.append(Request(name, self.path, self.headers["authorization"]))
                answer = answer_for(urlsplit(self.path), self.headers)
                body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
                self.send_response(answer.status)
                for header, value in (answer.headers | {"content-length": len(body)}).items():
                    self.send_header(header, str(value))
                self.end_headers()
                if name == "storage" and github.stalls:
                    self.wfile.write(body[: len(body) // 2])
                    github.stalled.set()
                    github._closing.wait()
                else:
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server
