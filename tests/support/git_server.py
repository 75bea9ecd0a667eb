"""A git server: the real `git http-backend`, behind a login as GitHub wants it."""

import base64
import subprocess

from tests.support.servers import Web


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def git_server(folder, token):
    """Serves the bare repositories under `folder`. As at GitHub, a token counts only as the password in Basic."""

    class Git(Web):
        def do_GET(self):
            self.server.requests.append((self.command, self.path))
            body = self.read_body()
            if self.headers["Authorization"] != basic(f"x-access-token:{token}"):
                return self.answer(401, WWW_Authenticate='Basic realm="git"')
            path, _, query = self.path.partition("?")
            variables = {
                "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "agent",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "PATH": "/usr/bin:/bin",
            }
            output = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True).stdout
            head, _, body = output.partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
            return self.answer(int(headers.pop("Status", "200")[:3]), body, **headers)

        do_POST = do_GET

    return Git
