"""What the stand-in for GitLab remembers, and its operations. Each returns a status and a body."""

import itertools
import re

from stand_in import Bare, Refusal, found, records, stamp

USER = "ada"
MEMBERS = [{"id": 1, "username": USER}, {"id": 2, "username": "grace"}]
# A line of a description or a note that GitLab runs as a command. It deletes carriage returns first.
QUICK_ACTION = re.compile(r"^/(merge|close|approve|label|assign|target_branch)\b", re.MULTILINE | re.IGNORECASE)
REQUEST = "/{id}/merge_requests/{merge_request_iid}"
ISSUE = "/{id}/issues/{issue_iid}"
OPERATIONS = {}


def operation(method, *templates):
    def register(function):
        OPERATIONS.update({(method, template): function for template in templates})
        return function
    return register


def posted(text):
    if command := QUICK_ACTION.search(text.replace("\r", "")):
        records["violations"].append(f"a text ran the quick action {command[0]}")
    return text


class State:
    def __init__(self):
        self.url, self.projects, self.ids = None, [], itertools.count(1000)

    def project(self, id_or_path):
        return found(next((each for each in self.projects if id_or_path in (str(each.id), each.path)), None))


class Project(Bare):
    def __init__(self, state, path, parent=None):
        super().__init__(f"{path}.git", parent)
        self.state, self.path, self.parent, self.id = state, path, parent, next(state.ids)
        self.settings = {"issues_access_level": "enabled", "squash_option": "default_off"}
        # Issues and merge requests are numbered apart. Notes and events are by the `id` of either.
        self.issues, self.requests, self.notes, self.events = {}, {}, {}, {}
        self.pipelines, self.statuses = {}, {}
        state.projects.append(self)

    def summary(self):
        return {"id": self.id, "path_with_namespace": self.path, "default_branch": "main"}

    def whole(self):
        return self.summary() | self.settings | ({"forked_from_project": self.parent.summary()} if self.parent else {})

    def add(self, table, kind, body):
        iid = len(table) + 1
        table[iid] = thing = {
            "id": next(self.state.ids), "iid": iid, "web_url": f"{self.state.url}/{self.path}/-/{kind}/{iid}",
            "title": body["title"], "description": posted(body.get("description", "")), "author": MEMBERS[0],
            "state": "opened", "labels": [], "updated_at": stamp(),
        }
        self.notes[thing["id"]], self.events[thing["id"]] = [], []
        return thing

    def follow_branches(self):
        for iid, request in self.requests.items():
            source = self.state.project(str(request["source_project_id"]))
            if request["state"] == "opened":
                head = self.take_head(source, request["source_branch"], f"refs/merge-requests/{iid}/head")
                request.update({"sha": head} if head else {"state": "closed"})

    def shown(self, request):
        draft = request["title"].startswith("Draft:")
        if request["state"] != "opened":
            status = "not_open"
        elif draft:
            status = "draft_status"
        else:
            status = "mergeable" if self.merged_tree(request["target_branch"], request["sha"]) else "conflict"
        return request | {"draft": draft, "detailed_merge_status": status}


def request_of(call):
    return found(call.project.requests.get(int(call.values["merge_request_iid"])))


def subject_of(call):
    if "issue_iid" in call.values:
        return found(call.project.issues.get(int(call.values["issue_iid"])))
    return request_of(call)


def matching(call, things, *fields):
    """The newest first."""
    wanted = {name: call.values[name] for name in ("state", *fields) if call.values.get(name, "all") != "all"}
    return [thing for thing in reversed(things.values()) if wanted.items() <= thing.items()]


@operation("POST", "")
def create_project(call):
    return 201, Project(call.state, f"{USER}/{call.body['name']}").whole()


@operation("POST", "/{id}/fork")
def create_fork(call):
    path = f"{call.body['namespace_path']}/{call.project.path.split('/')[-1]}"
    return 201, Project(call.state, path, call.project).whole()


@operation("GET", "/{id}")
def get_project(call):
    return 200, call.project.whole()


@operation("PUT", "/{id}")
def edit_project(call):
    call.project.settings |= call.body
    return get_project(call)


@operation("GET", "/{id}/users")
def list_users(call):
    return 200, call.page([user for user in MEMBERS if call.values["search"] in user["username"]])


@operation("POST", "/{id}/issues")
def create_issue(call):
    if call.project.settings["issues_access_level"] == "disabled":
        raise Refusal(403, "403 Forbidden")
    return 201, call.project.add(call.project.issues, "issues", call.body)


@operation("GET", ISSUE)
def get_issue(call):
    return 200, subject_of(call)


@operation("PUT", ISSUE)
def label_issue(call):
    issue, name = subject_of(call), call.body["add_labels"]
    issue["labels"].append(name)
    event = {"id": next(call.state.ids), "user": MEMBERS[0], "label": {"name": name}, "action": "add"}
    call.project.events[issue["id"]].append(event)
    return 200, issue


@operation("GET", ISSUE + "/resource_label_events")
def list_label_events(call):
    return 200, call.page(call.project.events[subject_of(call)["id"]])


@operation("GET", "/{id}/issues")
def list_issues(call):
    issues, label = matching(call, call.project.issues), call.values.get("labels")
    issues = [issue for issue in issues if issue["updated_at"] >= call.values.get("updated_after", "")]
    return 200, call.page([issue for issue in issues if label in [None, *issue["labels"]]])


@operation("POST", ISSUE + "/notes", REQUEST + "/notes", REQUEST + "/discussions")
def create_note(call):
    note = {"id": next(call.state.ids), "author": MEMBERS[0], "system": False} | call.body
    posted(note["body"])
    call.project.notes[subject_of(call)["id"]].append(note)
    return 201, note


@operation("GET", ISSUE + "/notes", REQUEST + "/notes")
def list_notes(call):
    notes = call.project.notes[subject_of(call)["id"]]
    return 200, call.page(notes if call.values.get("sort") == "asc" else notes[::-1])


@operation("POST", "/{id}/merge_requests")
def create_request(call):
    source = call.project
    # Unless it is told otherwise, a fork's merge request goes to its parent.
    target = call.state.project(str(call.body.get("target_project_id", (source.parent or source).id)))
    branches = {name: call.body[name] for name in ("source_branch", "target_branch")}
    branches |= {"source_project_id": source.id, "target_project_id": target.id}
    if not source.tip(branches["source_branch"]) or not target.tip(branches["target_branch"]):
        raise Refusal(400, {"source_branch": ["does not exist"]})
    if any((branches | {"state": "opened"}).items() <= other.items() for other in target.requests.values()):
        raise Refusal(409, ["Another open merge request already exists for this source branch"])
    request = target.add(target.requests, "merge_requests", call.body)
    request |= branches | {"merge_commit_sha": None, "squash_commit_sha": None, "merge_user": None}
    target.notes[request["id"]].append({"id": next(call.state.ids), "body": "added 1 commit", "system": True})
    target.follow_branches()
    # GitLab works the rest out after it has answered.
    return 201, target.shown(request) | {"detailed_merge_status": "preparing"}


@operation("GET", "/{id}/merge_requests")
def list_requests(call):
    requests = matching(call, call.project.requests, "source_branch", "target_branch")
    return 200, [call.project.shown(request) for request in call.page(requests)]


@operation("GET", REQUEST)
def get_request(call):
    request = request_of(call)
    source = call.state.project(str(request["source_project_id"]))
    return 200, call.project.shown(request) | {"head_pipeline": source.pipelines.get(request["sha"])}


@operation("PUT", REQUEST)
def edit_request(call):
    request, body = request_of(call), call.body
    posted(body.get("description", ""))
    request |= {name: body[name] for name in ("title", "description", "target_branch") if name in body}
    request["labels"] += body.get("add_labels", [])
    for role in "reviewer", "assignee":
        if ids := body.get(f"{role}_ids"):
            request[f"{role}s"] = [user for user in MEMBERS if user["id"] in ids]
    if event := body.get("state_event"):
        request["state"] = {"close": "closed", "reopen": "opened"}[event]
    return get_request(call)


@operation("PUT", REQUEST + "/merge")
def merge_request(call):
    project, request, body = call.project, request_of(call), call.body
    if project.shown(request)["detailed_merge_status"] != "mergeable":
        raise Refusal(405, "405 Method Not Allowed")
    if body.get("sha", request["sha"]) != request["sha"]:
        raise Refusal(409, "SHA does not match HEAD of source branch")
    # The project's merge method is fast-forward, so a squash is all that lands.
    kind = "squash" if body.get("squash") else "merge"
    commit = project.land(request["target_branch"], request["sha"], body[f"{kind}_commit_message"], kind == "squash")
    request |= {"state": "merged", "merge_user": MEMBERS[0], f"{kind}_commit_sha": commit}
    return get_request(call)


@operation("POST", "/{id}/statuses/{sha}")
def create_status(call):
    project, sha = call.project, call.project.commit(call.values["sha"])
    pipeline = project.pipelines.setdefault(sha, {"id": next(call.state.ids), "project_id": project.id, "sha": sha})
    name = call.body.get("name", "default")
    project.statuses.setdefault(sha, {})[name] = status = {
        "id": next(call.state.ids), "name": name, "status": call.body["state"], "pipeline_id": pipeline["id"],
        "description": call.body.get("description"), "allow_failure": False,
    }
    return 200, status


@operation("GET", "/{id}/repository/commits/{sha}/statuses")
def list_statuses(call):
    return 200, call.page(list(call.project.statuses.get(call.project.commit(call.values["sha"]), {}).values()))


@operation("GET", "/{id}/pipelines")
def list_scheduled_pipelines(call):
    return 200, []


@operation("GET", "/{id}/jobs/{job_id}/trace")
def get_trace(call):
    """A status that another service has reported is no job."""
    raise Refusal(404, "404 Not found")
