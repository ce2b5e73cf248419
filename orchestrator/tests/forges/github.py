"""A stand-in for GitHub Enterprise Server: REST, a few GraphQL calls, git over HTTP, and routes that steer it.

Usage: github.py OPENAPI.json, in an empty folder. It prints its port, user and token, and ends with its input.
"""

import base64
import dataclasses
import hashlib
import json
import re
import sys
import time
import urllib.parse

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from github_actions import finish_runs, start_runs
from github_rest import OPERATIONS
from github_state import APP_ID, LEVELS, TOKEN, USER, State
from openapi import Description, Violation
from stand_in import Handler, Refusal, Server, found, records, take_records

MARK_READY = (
    "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }"
)
QUEUE = "query($id: ID!) { node(id: $id) { ... on PullRequest { isMergeQueueEnabled isInMergeQueue } } }"
ENQUEUE = (
    "mutation($id: ID!, $head: GitObjectID!) { enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head})"
    " { mergeQueueEntry { id } } }"
)
ROUTES = [(method, template, re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template)) for method, template in OPERATIONS]
description, state, faults = Description(sys.argv[1]), State(), []


def control(name, body):
    if name == "set":
        state.settings = dataclasses.replace(state.settings, **body)
    elif name == "fail":
        faults.append({"on": "", "times": 1, "after": False, "headers": {}, "message": "Server Error"} | body)
    elif name == "start_runs":
        return sum(map(start_runs, state.repositories.values()))
    elif name == "finish_runs":
        for repository in state.repositories.values():
            finish_runs(repository, body["conclusion"])
    elif name == "end_queues":
        for repository in state.repositories.values():
            repository.end_queue(body["merges"])
    elif name == "minted":
        return [scope for scope, _ in state.tokens.values()]
    elif name == "app_key":
        state.app_key = rsa.generate_private_key(65537, 2048)
        forms = serialization.PrivateFormat.TraditionalOpenSSL, serialization.PrivateFormat.PKCS8
        pem, bare = serialization.Encoding.PEM, serialization.NoEncryption()
        return [state.app_key.private_bytes(pem, form, bare).decode() for form in forms]
    else:
        return take_records(name)


def verify_claim(token):
    try:
        head, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in token.split("."))
        signed = token.rpartition(".")[0].encode()
        state.app_key.public_key().verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
    except (ValueError, InvalidSignature):
        raise Refusal(401, "A JSON web token could not be decoded")
    claims, now = json.loads(claims), time.time()
    timely = claims["iat"] <= now < claims["exp"] <= now + 600
    if json.loads(head)["alg"] != "RS256" or claims["iss"] != APP_ID or not timely:
        raise Refusal(401, "The claims of the JSON web token are not valid")


def identify(token, repository, permission, writes):
    """The user that `token` is, if it may do this."""
    if permission == "app":
        return verify_claim(token)
    if token == TOKEN:
        if state.settings.fine_grained and permission == "checks":
            raise Refusal(403, "Resource not accessible by personal access token")
        return {"login": state.settings.login}
    scope, expiry = state.tokens.get(token, (None, 0))
    if expiry < time.time():
        raise Refusal(401, "Bad credentials")
    if repository not in scope["repositories"]:
        raise Refusal(404, "Not Found")
    if LEVELS.index(scope["permissions"].get(permission)) < 1 + writes:
        raise Refusal(403, "Resource not accessible by integration")
    return {"login": "skep[bot]"}


class Call(Handler):
    state = state

    def route(self, sent):
        first, _, rest = self.place[1:].partition("/")
        if first not in ("api", "control", "logs"):
            return self.git(first, rest.partition("/")[0].removesuffix(".git"), sent)
        self.body = json.loads(sent) if sent else None
        if first == "control":
            return 200, control(rest, self.body)
        if first == "logs":
            if self.token:
                raise Violation("the token was sent on to the storage of logs")
            return 200, state.logs[int(rest)].encode()
        if "User-Agent" not in self.headers:
            raise Violation("GitHub demands a User-Agent")
        records["requests"].append(line := f"{self.command} /{rest.removeprefix('v3/')}")
        serve = self.graphql if rest == "graphql" else self.rest
        fault = next((fault for fault in faults if fault["times"] and fault["on"] in line), None)
        if fault is None:
            return serve()
        fault["times"] -= 1
        if fault["after"]:
            serve()
        self.reply_headers |= fault["headers"]
        return fault["status"], {"message": fault["message"]}

    def rest(self):
        place = self.place.removeprefix("/api/v3")
        for name, repository in state.moved.items():
            if f"{place}/".startswith(f"/repos/{name}/"):
                rest = self.path.partition(name)[2]
                self.reply_headers["Location"] = f"{state.url}/api/v3/repositories/{repository.id}{rest}"
                return 301 if self.command == "GET" else 307, {"message": "Moved Permanently"}
        for name, repository in state.repositories.items():
            place = re.sub(rf"^/repositories/{repository.id}\b", f"/repos/{name}", place)
        for method, template, pattern in ROUTES:
            if method == self.command and (match := re.fullmatch(pattern, place)):
                break
        else:
            raise Violation("the stand-in has no such operation")
        values = {name: urllib.parse.unquote(text) for name, text in match.groupdict().items()}
        self.values = description.request(method, template, values | self.asked(), self.body)
        self.number = self.values.get("issue_number", self.values.get("pull_number"))
        function, permission = OPERATIONS[method, template]
        try:
            self.user = identify(self.token, values.get("repo"), permission, method != "GET")
            if "repo" in values:
                self.repository = found(state.repositories.get(f"{values['owner']}/{values['repo']}"))
            status, body = function(self)
        except Refusal as refusal:
            status, body = refusal.status, refusal.body
        body = description.reply(method, template, status, body)
        if (method, status) == ("GET", 200):
            self.reply_headers["ETag"] = etag = f'W/"{hashlib.sha256(json.dumps(body).encode()).hexdigest()}"'
            if self.headers.get("If-None-Match") == etag:
                records["requests"][-1] += " 304"
                return 304, b""
        return status, body

    def page(self, items):
        size = min(self.values.get("per_page", 30), state.settings.page_size)
        return self.page_of(items, size, state.settings.link_origin or state.url)

    def graphql(self):
        query, variables = self.body["query"], self.body["variables"]
        if query not in (MARK_READY, QUEUE, ENQUEUE):
            raise Violation("the stand-in has no such query")
        for repository in state.repositories.values():
            for number in repository.pulls:
                if repository.issues[number]["node_id"] == variables["id"]:
                    identify(self.token, repository.name, "pull_requests", query != QUEUE)
                    return 200, self.on_pull(repository, number, query, variables)
        return 200, {"data": None, "errors": [{"type": "NOT_FOUND", "message": "Could not resolve to a node"}]}

    def on_pull(self, repository, number, query, variables):
        pull, has_queue = repository.pulls[number], state.settings.merge_queue
        if query == MARK_READY:
            pull["draft"] = False
            repository.announce_pull(pull, "ready_for_review")
            return {"data": {"markPullRequestReadyForReview": {"pullRequest": {"isDraft": False}}}}
        if query == QUEUE:
            return {"data": {"node": {"isMergeQueueEnabled": has_queue, "isInMergeQueue": number in repository.queue}}}
        if not has_queue or variables["head"] != pull["head"]["sha"]:
            return {"data": None, "errors": [{"type": "UNPROCESSABLE", "message": "Pull request cannot be queued"}]}
        repository.queue.append(number)
        return {"data": {"enqueuePullRequest": {"mergeQueueEntry": {"id": f"entry-{number}"}}}}

    def git(self, owner, name, sent):
        self.reply_headers["WWW-Authenticate"] = 'Basic realm="GitHub"'
        user, _, token = base64.b64decode(self.token).decode().partition(":")
        pushes = "git-receive-pack" in self.path
        identify(token if token == TOKEN or user == "x-access-token" else "", name, "contents", pushes)
        repository = found((state.repositories | state.moved).get(f"{owner}/{name}"))
        may_push_workflows = token == TOKEN or "workflows" in state.tokens[token][0]["permissions"]
        reply = self.git_backend(repository, sent, MAY_PUSH_WORKFLOWS="yes" * may_push_workflows)
        if pushes and self.command == "POST":
            for each in state.repositories.values():
                each.follow_branches()
        return reply


front, storage = Server(Call), Server(Call)
state.url, state.storage_url = front.url, storage.url
print(json.dumps([front.server_port, USER, TOKEN]), flush=True)
sys.stdin.read()
