"""GitHub Actions, as far as a merge depends on it: which events start runs, and what turns them off.

As on GitHub, an event's runs appear only after the call that caused it has been answered. Here a test says when.
"""

import fnmatch
import re
import zlib

import yaml

SKIP_MARK = re.compile(r"\[(skip ci|ci skip|no ci|skip actions|actions skip)\]|^skip-checks: ?true$", re.MULTILINE)
USUAL_ACTIVITIES = ["opened", "synchronize", "reopened"]
# The one condition of a job that is understood.
UNLESS_DRAFT = "github.event.pull_request.draft == false"


def announce(repository, event, commit, branch, activity=None, draft=False):
    """Queues a run of each workflow that the event starts. For a pull request, `branch` is its base."""
    if SKIP_MARK.search(repository.git("log", "-1", "--format=%B", commit)):
        return
    for path in repository.git("ls-tree", "--name-only", commit, ".github/workflows/").splitlines():
        workflow = yaml.load(repository.git("show", f"{commit}:{path}"), yaml.BaseLoader)
        if starts(workflow["on"], event, branch, activity):
            jobs = {name: draft and job.get("if") == UNLESS_DRAFT for name, job in workflow["jobs"].items()}
            repository.announced.append((commit, path, event, jobs))


def starts(on, event, branch, activity):
    if not isinstance(on, dict):
        on = dict.fromkeys([on] if isinstance(on, str) else on)
    if event not in on:
        return False
    settings = on[event] or {}
    if activity and activity not in settings.get("types", USUAL_ACTIVITIES):
        return False
    patterns = settings.get("branches", [] if "tags" in settings else ["**"])
    return any(fnmatch.fnmatchcase(branch, pattern) for pattern in patterns)


def start_runs(repository):
    """Each run is a suite of its own, so the check runs of an earlier one stay in the list."""
    announced, repository.announced = repository.announced, []
    for commit, path, event, jobs in announced:
        suite = next(repository.state.ids)
        repository.workflow_runs.append({
            "id": next(repository.state.ids), "workflow_id": zlib.crc32(path.encode()), "event": event,
            "head_sha": commit, "check_suite_id": suite,
        })
        for name, is_skipped in jobs.items():
            repository.runs.setdefault(commit, {})[suite, name] = {
                "id": next(repository.state.ids), "name": name, "check_suite": {"id": suite}, "output": {},
                "status": "completed" if is_skipped else "queued", "conclusion": "skipped" if is_skipped else None,
                "app": {"slug": "github-actions"},
            }
    return len(announced)


def finish_runs(repository, conclusion):
    for runs in repository.runs.values():
        for run in runs.values():
            if run["status"] != "completed":
                run.update(status="completed", conclusion=conclusion)
