"""A Hub on loopback. A dataset's name can ask for a fault: team/gated, team/busy, team/stalled and so on."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

SHA, OLD_SHA, TOKEN = "a" * 40, "b" * 40, "hf_visitorSecret"
_ROUTE = re.compile(r"(/api)?/datasets/(\w+/[\w-]+)(?:/(revision|tree|resolve)/([^/]+)(?:/(.*))?)?")
_FAULTS = {"team/gated": (403, "GatedRepo"), "team/busy": (429, ""), "team/down": (503, "")}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", length=None, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Length": length or len(body), **headers}.items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append((self.path, self.headers.get("Authorization")))
        _, repo, verb, revision, path = _ROUTE.fullmatch(url.path).groups()
        path, sha = unquote(path or ""), {None: hub.head, "main": hub.head, "old": OLD_SHA}.get(revision, revision)
        if repo == "team/stalled":
            return hub.closing.wait(30)
        if repo in _FAULTS:
            return self.reply(_FAULTS[repo][0], {}, X_Error_Code=_FAULTS[repo][1])
        is_hidden = repo == "team/private" and self.headers.get("Authorization") != f"Bearer {TOKEN}"
        if is_hidden or not any(name == repo for name, _ in hub.datasets):
            return self.reply(401, {}, X_Error_Code="RepoNotFound")
        if (repo, sha) not in hub.datasets:
            return self.reply(404, {}, X_Error_Code="RevisionNotFound")
        files = hub.datasets[repo, sha]
        if verb == "resolve":
            if repo == "team/redirected":
                return self.reply(302, Location=f"{hub.elsewhere}/datasets/team/logs/resolve/{SHA}/{path}")
            return self.reply(200, files[path][:-9] if repo == "team/broken" else files[path], len(files[path]))
        if verb != "tree":
            return self.reply(200, {"id": repo, "sha": sha})
        listed = [
            {"type": "file", "path": name, "size": len(data)}
            for name, data in files.items()
            if not path or name.startswith(f"{path}/")
        ]
        if not listed:
            return self.reply(404, {}, X_Error_Code="EntryNotFound")
        page = int(parse_qs(url.query).get("page", [0])[0])
        more = (
            {"Link": f'<{hub.elsewhere or hub.url}{url.path}?page={page + 1}>; rel="next"'}
            if listed[2 * page + 2 :]
            else {}
        )
        return self.reply(200, listed[2 * page : 2 * page + 2], **more)


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.head, self.elsewhere = f"http://127.0.0.1:{self.server_port}", SHA, None
        self.datasets, self.requests, self.closing = {}, [], threading.Event()

    def publish(self, repo, files, sha=SHA):
        self.datasets[repo, sha] = {
            name: data.encode() if isinstance(data, str) else data for name, data in files.items()
        }


@contextmanager
def loopback_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        yield hub
        hub.closing.set()
        hub.shutdown()
