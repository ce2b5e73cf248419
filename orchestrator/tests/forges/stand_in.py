"""What the stand-ins for forges share: an HTTP server, bare repositories, and git over HTTP."""

import http.server
import json
import os
import subprocess
import threading
import time
import traceback
import urllib.parse

from openapi import Violation

lock = threading.Lock()
# What a test can ask for, and thereby empty.
records = {"requests": [], "violations": []}


class Refusal(Exception):
    def __init__(self, status, message, **more):
        self.status, self.body = status, {"message": message, **more}


def stamp(seconds=None):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def found(thing):
    if thing is None:
        raise Refusal(404, "Not Found")
    return thing


def take_records(name):
    taken, records[name] = records[name], []
    return taken


class Bare:
    """A bare repository in `folder`: an empty one, or a copy of `parent`."""

    def __init__(self, folder, parent=None):
        self.folder = folder
        os.makedirs(folder)
        self.git("init", "--bare", "--initial-branch=main", "--template=")
        if parent:
            self.git("fetch", os.path.abspath(parent.folder), "refs/heads/*:refs/heads/*")

    def git(self, *arguments):
        """What git prints, or None if it fails."""
        identity = ["-c", "user.name=Forge", "-c", "user.email=noreply@example.com"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.folder, capture_output=True, text=True)
        return done.stdout.strip() if done.returncode == 0 else None

    def tip(self, branch):
        return self.git("rev-parse", "--verify", "--quiet", f"refs/heads/{branch}")

    def commit(self, name):
        return found(self.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"))

    def take_head(self, source, branch, ref):
        """Copies a branch of `source`, which may be a fork, to `ref`. Returns its tip, or None if it is gone."""
        if head := source.tip(branch):
            self.git("fetch", os.path.abspath(source.folder), f"+refs/heads/{branch}:{ref}")
        return head

    def merged_tree(self, base, head):
        return self.git("merge-tree", "--write-tree", f"refs/heads/{base}", head)

    def land(self, base, head, message, squash):
        """Merges `head` into the branch `base`, and returns the new commit."""
        parents = ["-p", self.tip(base)] + ["-p", head] * (not squash)
        commit = self.git("commit-tree", *parents, "-m", message.strip(), self.merged_tree(base, head))
        self.git("update-ref", f"refs/heads/{base}", commit)
        return commit


class Handler(http.server.BaseHTTPRequestHandler):
    """A subclass has `route`, which takes the request's body and returns a status and a body."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.place, _, self.query = self.path.partition("?")
        self.reply_headers = {"Content-Type": "application/json"}
        self.token = self.headers.get("Authorization", "").partition(" ")[2]
        if (sent := self.read_body()) is None:
            return self.answer(0, None)
        with lock:
            try:
                status, body = self.route(sent)
            except Refusal as refusal:
                status, body = refusal.status, refusal.body
            except Exception as cause:
                told = str(cause) if isinstance(cause, Violation) else traceback.format_exc()
                records["violations"].append(f"{self.command} {self.path}: {told}")
                status, body = 400, {"message": told}
        self.answer(status, body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def read_body(self):
        """None if the client went away before its end."""
        if self.headers.get("Transfer-Encoding") != "chunked":
            body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
            return body if len(body) == length else None
        body = b""
        while line := self.rfile.readline():
            body += self.rfile.read(int(line, 16) + 2)[:-2]
            if int(line, 16) == 0:
                return body

    def answer(self, status, body):
        self.close_connection = True
        if status:
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in (self.reply_headers | {"Content-Length": len(body), "Connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def asked(self):
        return dict(urllib.parse.parse_qsl(self.query))

    def page_of(self, items, size, origin):
        """The page that is asked for. `Link` leads to its neighbours at `origin`."""
        page = int(self.asked().get("page", 1))
        pages = [("prev", page - 1)] * (page > 1) + [("next", page + 1)] * (page * size < len(items))
        if pages:
            queries = [(name, urllib.parse.urlencode(self.asked() | {"page": number})) for name, number in pages]
            links = [f'<{origin}{self.place}?{query}>; rel="{name}"' for name, query in queries]
            self.reply_headers["Link"] = ", ".join(links)
        return items[(page - 1) * size:page * size]

    def git_backend(self, repository, sent, **more):
        """Answers git. `more` is added to the environment of the repository's hooks."""
        headers = {"CONTENT_TYPE": "Content-Type", "HTTP_CONTENT_ENCODING": "Content-Encoding"}
        variables = {variable: self.headers.get(header, "") for variable, header in headers.items()} | more | {
            "GIT_PROJECT_ROOT": os.getcwd(), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "git",
            "PATH_INFO": f"/{repository.folder}/{self.place.split('/', 3)[3]}", "QUERY_STRING": self.query,
            "REQUEST_METHOD": self.command, "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=sent, env=os.environ | variables, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        self.reply_headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(self.reply_headers.pop("Status", "200")[:3]), body

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """A client that is killed in mid-request is part of some tests."""
