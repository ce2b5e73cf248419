"""A stand-in for GitLab: the REST calls of skep and its tests, quick actions, and git over HTTP.

Usage: gitlab.py [OPENAPI.yaml], in an empty folder. It prints its port, user and token, and ends with its input.
"""

import base64
import json
import re
import secrets
import sys
import urllib.parse

from gitlab_rest import OPERATIONS, USER, State
from openapi import Violation
from stand_in import Handler, Refusal, Server, found, take_records
from swagger import Names

ROOT = "/api/v4/projects"
TOKEN = secrets.token_hex(20)
ROUTES = [(method, template, re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template)) for method, template in OPERATIONS]
names, state = Names(sys.argv[1]) if sys.argv[1:] else None, State()


class Call(Handler):
    state = state

    def route(self, sent):
        first, _, rest = self.place[1:].partition("/")
        if first == "control":
            return 200, take_records(rest)
        if first != "api":
            return self.git(f"{first}/{rest.partition('/')[0].removesuffix('.git')}", sent)
        if self.token != TOKEN:
            raise Refusal(401, "401 Unauthorized")
        for method, template, pattern in ROUTES:
            if method == self.command and (match := re.fullmatch(ROOT + pattern, self.place)):
                break
        else:
            raise Violation("the stand-in has no such operation")
        self.body = json.loads(sent) if sent else {}
        self.values = {name: urllib.parse.unquote(text) for name, text in match.groupdict().items()} | self.asked()
        if "id" in self.values:
            self.project = state.project(self.values["id"])
        if names:
            names.request(method, ROOT + template, self.values, self.body)
        status, body = OPERATIONS[method, template](self)
        if names:
            names.reply(method, ROOT + template, status, body)
        return status, body

    def page(self, items):
        # GitLab links to the name that it is configured with.
        return self.page_of(items, min(int(self.values.get("per_page", 20)), 5), "https://gitlab.test")

    def git(self, path, sent):
        self.reply_headers["WWW-Authenticate"] = 'Basic realm="GitLab"'
        if base64.b64decode(self.token).decode().partition(":")[2] != TOKEN:
            raise Refusal(401, "HTTP Basic: Access denied")
        reply = self.git_backend(found(state.project(path)), sent)
        if "git-receive-pack" in self.place:
            for project in state.projects:
                project.follow_branches()
        return reply


server = Server(Call)
state.url = server.url
print(json.dumps([server.server_port, USER, TOKEN]), flush=True)
sys.stdin.read()
