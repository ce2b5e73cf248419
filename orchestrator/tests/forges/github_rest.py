"""The operations of GitHub's REST API that skep and its tests call. Each returns a status and a body."""

import secrets
import time

from github_state import APP_ID, LEVELS, USER, Repository
from stand_in import Refusal, found, stamp

REPOSITORY = "/repos/{owner}/{repo}"
COLLABORATORS = [USER, "grace"]
# (method, path template): (function, the permission that an App's token needs)
OPERATIONS = {}


def operation(method, template, permission):
    def register(function):
        OPERATIONS[method, template.replace("~", REPOSITORY)] = function, permission
        return function
    return register


def invalid(message):
    return Refusal(422, "Validation Failed", errors=[{"code": "custom", "message": message}])


@operation("POST", "/user/repos", "administration")
def create_repository(call):
    return 201, Repository(call.state, USER, call.body["name"]).whole()


@operation("POST", "~/forks", "administration")
def create_fork(call):
    return 202, Repository(call.state, call.body["organization"], call.repository.name, call.repository).whole()


@operation("GET", "~", "metadata")
def get_repository(call):
    return 200, call.repository.whole()


@operation("PATCH", "~", "administration")
def edit_repository(call):
    repository, state = call.repository, call.state
    if name := call.body.pop("name", None):
        state.moved[repository.full_name] = state.repositories.pop(repository.full_name)
        repository.name = name
        state.repositories[repository.full_name] = repository
    repository.switches |= call.body
    return get_repository(call)


@operation("GET", "~/branches/{branch}", "contents")
def get_branch(call):
    protection = {"required_status_checks": {"contexts": call.state.settings.required_checks}}
    commit = {"sha": found(call.repository.tip(call.values["branch"]))}
    return 200, {"name": call.values["branch"], "commit": commit, "protection": protection}


@operation("GET", "~/rules/branches/{branch}", "metadata")
def list_rules(call):
    return 200, call.page(call.state.settings.rules)


@operation("GET", "~/installation", "app")
def get_installation(call):
    return 200, {"id": 7, "app_id": APP_ID, "permissions": call.state.settings.permissions}


@operation("POST", "/app/installations/{installation_id}/access_tokens", "app")
def mint_token(call):
    granted = call.state.settings.permissions
    scope = {"permissions": granted, "repositories": [each.name for each in call.state.repositories.values()]}
    scope |= call.body
    if any(LEVELS.index(level) > LEVELS.index(granted.get(name)) for name, level in scope["permissions"].items()):
        raise Refusal(422, "The permissions requested are not granted to this installation.")
    token, expiry = secrets.token_hex(20), time.time() + call.state.settings.token_seconds
    call.state.tokens[token] = scope, expiry
    return 201, {"token": token, "expires_at": stamp(expiry)}


@operation("POST", "~/issues", "issues")
def create_issue(call):
    if not call.repository.switches["has_issues"]:
        raise Refusal(410, "Issues has been disabled in this repository.")
    return 201, call.repository.add_issue(call.user, call.body)


def as_issue(repository, number):
    return found(repository.issues.get(number)) | ({"pull_request": {}} if number in repository.pulls else {})


@operation("GET", "~/issues/{issue_number}", "issues")
def get_issue(call):
    return 200, as_issue(call.repository, call.number)


def in_state(call, number):
    return call.values.get("state", "open") in ("all", call.repository.issues[number]["state"])


@operation("GET", "~/issues", "issues")
def list_issues(call):
    issues = [as_issue(call.repository, n) for n in reversed(call.repository.issues) if in_state(call, n)]
    if label := call.values.get("labels"):
        issues = [issue for issue in issues if {"name": label} in issue["labels"]]
    return 200, call.page([issue for issue in issues if issue["updated_at"] >= call.values.get("since", "")])


@operation("POST", "~/issues/{issue_number}/labels", "issues")
def add_labels(call):
    labels = found(call.repository.issues.get(call.number))["labels"]
    labels += [{"name": name} for name in call.body["labels"]]
    for name in call.body["labels"]:
        event = {"id": next(call.state.ids), "event": "labeled", "actor": call.user, "label": {"name": name}}
        call.repository.events[call.number].append(event)
    return 200, labels


@operation("GET", "~/issues/{issue_number}/events", "issues")
def list_events(call):
    return 200, call.page(found(call.repository.events.get(call.number)))


@operation("POST", "~/issues/{issue_number}/assignees", "issues")
def add_assignees(call):
    """Whoever has no access is ignored."""
    issue = found(call.repository.issues.get(call.number))
    issue["assignees"] += [{"login": login} for login in call.body["assignees"] if login in COLLABORATORS]
    return 201, as_issue(call.repository, call.number)


@operation("POST", "~/pulls/{pull_number}/requested_reviewers", "pull_requests")
def request_reviewers(call):
    logins = call.body.get("reviewers", [])
    if not set(logins) <= set(COLLABORATORS) - {call.repository.issues[call.number]["user"]["login"]}:
        raise Refusal(422, "Reviews may only be requested from collaborators.")
    pull = call.repository.pulls[call.number]
    pull.setdefault("requested_reviewers", []).extend({"login": login} for login in logins)
    return 201, call.repository.listed_pull(call.number)


def remark(call, body):
    return {"id": next(call.state.ids), "user": call.user, "body": body.get("body", "")}


@operation("POST", "~/issues/{issue_number}/comments", "issues")
def create_comment(call):
    found(call.repository.comments.get(call.number)).append(comment := remark(call, call.body))
    call.repository.issues[call.number]["updated_at"] = stamp()
    return 201, comment


@operation("GET", "~/issues/{issue_number}/comments", "issues")
def list_comments(call):
    return 200, call.page(found(call.repository.comments.get(call.number)))


@operation("POST", "~/pulls", "pull_requests")
def create_pull(call):
    repository, base = call.repository, call.body["base"]
    owner, _, head = call.body["head"].rpartition(":")
    source = call.state.repositories.get(call.body.get("head_repo", f"{owner or repository.owner}/{repository.name}"))
    if not source or not repository.take_head(source, head, "refs/pull/new") or not repository.tip(base):
        raise Refusal(422, "Validation Failed", errors=[{"field": "head", "code": "invalid"}])
    if not repository.git("rev-list", f"refs/heads/{base}..refs/pull/new"):
        raise invalid(f"No commits between {base} and {head}")
    label = f"{source.owner}:{head}"
    for number, pull in repository.pulls.items():
        if (pull["head"]["label"], pull["base"]["ref"], repository.issues[number]["state"]) == (label, base, "open"):
            raise invalid(f"A pull request already exists for {label}.")
    number = repository.add_issue(call.user, call.body, "pull")["number"]
    repository.sources[number] = source
    head, base = (
        {"ref": name, "label": f"{place.owner}:{name}", "repo": place.summary()}
        for place, name in [(source, head), (repository, base)]
    )
    # Until the merge, `merge_commit_sha` names a trial merge.
    repository.pulls[number] = {
        "head": head, "base": base, "draft": call.body.get("draft", False),
        "merged_at": None, "merged_by": None, "merge_commit_sha": secrets.token_hex(20),
    }
    repository.follow_branches()
    return 201, repository.whole_pull(number) | {"mergeable": None, "mergeable_state": "unknown"}


@operation("GET", "~/pulls", "pull_requests")
def list_pulls(call):
    pulls = [call.repository.listed_pull(n) for n in reversed(call.repository.pulls) if in_state(call, n)]
    head, base = call.values.get("head"), call.values.get("base")
    return 200, call.page([p for p in pulls if head in (None, p["head"]["label"]) and base in (None, p["base"]["ref"])])


@operation("GET", "~/pulls/{pull_number}", "pull_requests")
def get_pull(call):
    return 200, call.repository.whole_pull(call.number)


@operation("PATCH", "~/pulls/{pull_number}", "pull_requests")
def edit_pull(call):
    pull, issue = found(call.repository.pulls.get(call.number)), call.repository.issues[call.number]
    if (issue["state"], call.body.get("state")) == ("closed", "open"):
        call.repository.announce_pull(pull, "reopened")
    if base := call.body.pop("base", None):
        pull["base"].update(ref=base, sha=found(call.repository.tip(base)))
    issue.update(call.body, updated_at=stamp())
    return get_pull(call)


@operation("PUT", "~/pulls/{pull_number}/merge", "contents")
def merge_pull(call):
    return 200, {"sha": call.repository.merge(call.number, call.user, call.body), "merged": True}


@operation("POST", "~/pulls/{pull_number}/reviews", "pull_requests")
def create_review(call):
    states = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED", None: "PENDING"}
    review = remark(call, call.body) | {"state": states[call.body.get("event")]}
    found(call.repository.reviews.get(call.number)).append(review)
    for line in call.body.get("comments", []):
        place = {"path": line["path"], "line": line["line"], "position": 99, "pull_request_review_id": review["id"]}
        call.repository.line_comments[call.number].append(remark(call, line) | place)
    return 200, review


@operation("GET", "~/pulls/{pull_number}/reviews", "pull_requests")
def list_reviews(call):
    return 200, call.page(found(call.repository.reviews.get(call.number)))


@operation("GET", "~/pulls/{pull_number}/comments", "pull_requests")
def list_line_comments(call):
    return 200, call.page(found(call.repository.line_comments.get(call.number)))


@operation("POST", "~/statuses/{sha}", "statuses")
def create_status(call):
    status = {"context": "default", "id": next(call.state.ids)} | call.body
    call.repository.statuses.setdefault(call.repository.commit(call.values["sha"]), {})[status["context"]] = status
    return 201, status


@operation("GET", "~/commits/{ref}/status", "statuses")
def get_statuses(call):
    statuses = list(call.repository.statuses.get(call.repository.commit(call.values["ref"]), {}).values())
    return 200, {"total_count": len(statuses), "statuses": call.page(statuses)}


@operation("POST", "~/check-runs", "checks")
def create_run(call):
    conclusion, output = call.body.get("conclusion"), dict(call.body.get("output", {}))
    run = {
        "id": next(call.state.ids), "name": call.body["name"], "conclusion": conclusion, "output": output,
        "status": "completed" if conclusion else "queued", "app": {"slug": "github-actions"},
    }
    call.state.logs[run["id"]] = output.pop("text", None)
    call.repository.runs.setdefault(call.repository.commit(call.body["head_sha"]), {})[run["name"]] = run
    return 201, run


@operation("GET", "~/commits/{ref}/check-runs", "checks")
def list_runs(call):
    runs = list(call.repository.runs.get(call.repository.commit(call.values["ref"]), {}).values())
    return 200, {"total_count": len(runs), "check_runs": call.page(runs)}


@operation("GET", "~/actions/runs", "actions")
def list_workflow_runs(call):
    runs = [run for run in reversed(call.repository.workflow_runs) if run["head_sha"] == call.values["head_sha"]]
    return 200, {"total_count": len(runs), "workflow_runs": call.page(runs)}


@operation("GET", "~/actions/runs/{run_id}/jobs", "actions")
def list_jobs(call):
    run = found(next((run for run in call.repository.workflow_runs if run["id"] == call.values["run_id"]), None))
    jobs = [
        {key: job[key] for key in ("id", "name", "status", "conclusion")}
        for job in call.repository.runs[run["head_sha"]].values()
        if job.get("check_suite") == {"id": run["check_suite_id"]}
    ]
    return 200, {"total_count": len(jobs), "jobs": call.page(jobs)}


@operation("GET", "~/actions/jobs/{job_id}/logs", "actions")
def get_log(call):
    found(call.state.logs.get(call.values["job_id"]))
    call.reply_headers["Location"] = f"{call.state.storage_url}/logs/{call.values['job_id']}"
    return 302, None
