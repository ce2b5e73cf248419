"""What the stand-in for GitHub remembers: bare repositories on disk, and the rest in memory."""

import dataclasses
import itertools
import os
import secrets

from github_actions import announce
from stand_in import Bare, Refusal, found, stamp

USER = "ada"
APP_ID = 4711
TOKEN = secrets.token_hex(20)
LEVELS = [None, "read", "write"]
# GitHub compares a branch with what it was, so a merge that brings in a change to a workflow is refused too.
WORKFLOW_HOOK = """#!/bin/sh
[ "$MAY_PUSH_WORKFLOWS" ] && exit
while read -r old new _; do
    git cat-file -e "$new" 2> /dev/null || continue
    git cat-file -e "$old" 2> /dev/null || old=$(git merge-base main "$new") || continue
    git diff --quiet "$old" "$new" -- .github/workflows && continue
    echo 'refusing to allow a GitHub App to create or update workflow without `workflows` permission'
    exit 1
done
"""


@dataclasses.dataclass
class Settings:
    # The most items on a page, whatever is asked for.
    page_size: int = 100
    # Where `Link` leads, if not to this server.
    link_origin: str = ""
    # Who the token is, so that a test can act as someone else.
    login: str = USER
    # Overrides the `mergeable_state` of every open pull request.
    mergeable_state: str = ""
    # Whether the token is a fine-grained one, which cannot be given the right to read check runs.
    fine_grained: bool = False
    # Whether every branch takes merges only through its queue.
    merge_queue: bool = False
    # The rules of rulesets that apply to every branch, and the checks that the older protection requires.
    rules: list = dataclasses.field(default_factory=list)
    required_checks: list = dataclasses.field(default_factory=list)
    token_seconds: int = 3600
    # The App's permissions, which are more than skep needs.
    permissions: dict = dataclasses.field(default_factory=lambda: dict.fromkeys(
        "actions administration checks contents issues pull_requests statuses workflows".split(), "write"
    ) | {"metadata": "read"})


class State:
    def __init__(self):
        self.settings = Settings()
        self.url = self.storage_url = self.app_key = None
        # By `owner/name`: the present one, and any earlier one.
        self.repositories, self.moved = {}, {}
        self.tokens, self.logs = {}, {}
        self.ids = itertools.count(1000)


class Repository(Bare):
    def __init__(self, state, owner, name, parent=None):
        super().__init__(f"{owner}/{name}.git", parent)
        self.state, self.owner, self.name, self.parent, self.id = state, owner, name, parent, next(state.ids)
        switches = "has_issues allow_squash_merge allow_merge_commit allow_rebase_merge"
        self.switches = dict.fromkeys(switches.split(), True)
        self.issues, self.pulls, self.statuses, self.runs = {}, {}, {}, {}
        self.comments, self.reviews, self.line_comments, self.events = {}, {}, {}, {}
        # The repository that has each pull request's branch, and the numbers of those in the merge queue.
        self.sources, self.queue = {}, []
        # The branches as they were last seen, the runs of Actions that have not appeared yet, and those that have.
        self.tips, self.announced, self.workflow_runs = {}, [], []
        self.git("config", "receive.hideRefs", "refs/pull")
        os.mkdir(f"{self.folder}/hooks")
        with open(os.open(f"{self.folder}/hooks/pre-receive", os.O_CREAT | os.O_WRONLY, 0o755), "w") as hook:
            hook.write(WORKFLOW_HOOK)
        state.repositories[self.full_name] = self

    @property
    def full_name(self):
        return f"{self.owner}/{self.name}"

    def summary(self):
        return {"id": self.id, "name": self.name, "full_name": self.full_name, "default_branch": "main"}

    def whole(self):
        return self.summary() | self.switches | ({"parent": self.parent.summary()} if self.parent else {})

    def add_issue(self, user, body, kind="issues"):
        number = len(self.issues) + 1
        url = f"{self.state.url}/{self.full_name}/{kind}/{number}"
        self.issues[number] = {
            "number": number, "node_id": f"node-{next(self.state.ids)}", "html_url": url, "assignees": [],
            "title": body["title"], "body": body.get("body") or None, "user": user, "state": "open", "labels": [],
            "created_at": stamp(), "updated_at": stamp(),
        }
        for lists in self.comments, self.reviews, self.line_comments, self.events:
            lists[number] = []
        return self.issues[number]

    def follow_branches(self):
        """After a push: an open pull request follows its branch, and closes if that or its base is gone."""
        listing = self.git("for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/heads")
        before, self.tips = self.tips, dict(line.split() for line in listing.splitlines())
        for branch, commit in self.tips.items() - before.items():
            announce(self, "push", commit, branch)
        for number, pull in self.pulls.items():
            if self.issues[number]["state"] != "open":
                continue
            head = self.take_head(self.sources[number], pull["head"]["ref"], f"refs/pull/{number}/head")
            if head and self.tip(pull["base"]["ref"]):
                earlier = pull["head"].get("sha")
                pull["head"]["sha"], pull["base"]["sha"] = head, self.tip(pull["base"]["ref"])
                if earlier != head:
                    self.announce_pull(pull, "synchronize" if earlier else "opened")
            else:
                self.issues[number]["state"] = "closed"

    def announce_pull(self, pull, activity):
        announce(self, "pull_request", pull["head"]["sha"], pull["base"]["ref"], activity, pull["draft"])

    def mergeable_state(self, number):
        pull = self.pulls[number]
        if self.issues[number]["state"] != "open":
            return "unknown"
        if self.state.settings.mergeable_state:
            return self.state.settings.mergeable_state
        if not self.merged_tree(pull["base"]["ref"], pull["head"]["sha"]):
            return "dirty"
        if pull["draft"]:
            return "draft"
        results = [status["state"] for status in self.statuses.get(pull["head"]["sha"], {}).values()]
        newest = {run["name"]: run for run in self.runs.get(pull["head"]["sha"], {}).values()}
        results += [run["conclusion"] for run in newest.values()]
        return "clean" if set(results) <= {"success", "neutral", "skipped"} else "unstable"

    def listed_pull(self, number):
        return self.issues[number] | {key: value for key, value in self.pulls[number].items() if key != "merged_by"}

    def whole_pull(self, number):
        pull, state = found(self.pulls.get(number)), self.mergeable_state(number)
        mergeable = None if state == "unknown" else state != "dirty"
        more = {"mergeable_state": state, "mergeable": mergeable, "merged": pull["merged_at"] is not None}
        return self.issues[number] | pull | more

    def allows(self, method):
        switch = {"squash": "allow_squash_merge", "merge": "allow_merge_commit", "rebase": "allow_rebase_merge"}[method]
        lists = [rule.get("parameters", {}).get("allowed_merge_methods") for rule in self.state.settings.rules]
        return self.switches[switch] and all(method in allowed for allowed in lists if allowed)

    def merge(self, number, user, body):
        pull, issue = found(self.pulls.get(number)), self.issues[number]
        if body.get("sha", pull["head"]["sha"]) != pull["head"]["sha"]:
            raise Refusal(409, "Head branch was modified. Review and try the merge again.")
        if issue["state"] != "open" or pull["draft"] or self.mergeable_state(number) in ("dirty", "blocked"):
            raise Refusal(405, "Pull Request is not mergeable")
        if self.state.settings.merge_queue:
            raise Refusal(405, "Repository rule violations found\n\nChanges must be made through the merge queue")
        if not self.allows(method := body.get("merge_method", "merge")):
            raise Refusal(405, f"{method} is not allowed on this repository.")
        message = f"{body.get('commit_title', issue['title'])}\n\n{body.get('commit_message', '')}"
        return self.land_pull(number, user, message, squash=method != "merge")

    def land_pull(self, number, user, message, squash):
        pull = self.pulls[number]
        commit = self.land(pull["base"]["ref"], pull["head"]["sha"], message, squash)
        self.issues[number]["state"] = "closed"
        pull.update(merged_at=stamp(), merged_by=user, merge_commit_sha=commit)
        self.follow_branches()
        return commit

    def end_queue(self, merges):
        """The queue merges what is in it, with a message of its own, or drops it."""
        queue, self.queue = self.queue, []
        for number in queue if merges else []:
            self.land_pull(number, {"login": "github-merge-queue[bot]"}, self.issues[number]["title"], squash=True)
