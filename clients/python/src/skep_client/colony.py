"""The short way to a colony: open it, run commands, move files, fork it and close it."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from .connection import SkepError, connect, expect
from .generated import AuthenticatedClient, models
from .generated.api.default import (
    get_colonies_id,
    get_launches_job,
    post_colonies_id_exec,
    post_colonies_id_fork,
    post_colonies_id_resume,
    post_colonies_id_stop,
    post_launches,
    post_launches_job_stop,
)

USUAL_URL = "http://localhost:7420"
# How often the server is asked whether a colony has started.
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Output:
    """A piece of what a command wrote."""

    stream: Literal["stdout", "stderr"]
    text: str


class Skep:
    """A `skep serve`. By default, the one at `SKEP_URL` or on this host, with the token in `SKEP_TOKEN`."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        token = (token or os.environ.get("SKEP_TOKEN", "")).strip()
        if not token:
            raise ValueError("there is no token; make one with `skep token create`, and put it in SKEP_TOKEN")
        self.client = connect(url or os.environ.get("SKEP_URL") or USUAL_URL, token)

    def open(self, repository: str | None = None, *, base: str | None = None) -> Colony:
        """Starts a colony on a URL or on the whole path of a folder, and returns once it runs."""
        body = models.PostLaunchesBody(stay_up=True, repository=repository, base=base)
        launch = expect(models.Launching, post_launches.sync(client=self.client, body=body))
        job = str(launch.job)
        try:
            while launch.colony is None:
                if launch.error is not None:
                    raise SkepError("failed", launch.error)
                time.sleep(POLL_SECONDS)
                launch = expect(models.Launching, get_launches_job.sync(job, client=self.client))
            colony = Colony(self.client, launch.colony)
            colony._await_running()
        except BaseException:
            # The caller gets no colony to close. The first error is the one to tell.
            with suppress(Exception):
                post_launches_job_stop.sync(job, client=self.client, body=models.PostLaunchesJobStopBody())
            raise
        return colony

    def colony(self, id: str) -> Colony:
        """A colony that exists already."""
        return Colony(self.client, id)


class Colony:
    """One colony. As a context manager, it is closed at the end of the block."""

    def __init__(self, client: AuthenticatedClient, id: str) -> None:
        self.id = id
        self._client = client
        self._path = f"/api/colonies/{quote(id, safe='')}"

    def __enter__(self) -> Colony:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def show(self) -> models.Detail:
        """Its record, as it is now."""
        return expect(models.Detail, get_colonies_id.sync(self.id, client=self._client))

    def run(
        self, command: str | Sequence[str], *, stdin: str | None = None, timeout_seconds: int | None = None
    ) -> models.Executed:
        """Runs a script, or a program with exact arguments. A command that fails raises nothing."""
        body = _exec_body(command, stdin, timeout_seconds)
        return expect(models.Executed, post_colonies_id_exec.sync(self.id, client=self._client, body=body))

    def stream(
        self, command: str | Sequence[str], *, stdin: str | None = None, timeout_seconds: int | None = None
    ) -> Generator[Output | models.Exit, None, None]:
        """Like `run`, but yields output as it comes, and last the `Exit`. Closing it early kills the command."""
        body = _exec_body(command, stdin, timeout_seconds).to_dict()
        with self._client.get_httpx_client().stream("POST", f"{self._path}/exec/stream", json=body) as response:
            # Not `iter_lines`, which also splits at characters that may be in the text.
            unfinished = b""
            for chunk in response.iter_bytes():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for event in (json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data:")):
                    if event["type"] == "exit":
                        yield models.Exit.from_dict(event)
                        return
                    yield Output(event["type"], event["text"])
        raise SkepError("failed", "the stream broke off before the command had ended")

    def read(self, path: str) -> bytes:
        """A file, or a folder as a tar archive. A relative path starts at /workspace."""
        return self._client.get_httpx_client().get(f"{self._path}/file", params={"path": path}).content

    def write(self, path: str, content: str | bytes, *, executable: bool = False) -> None:
        """Creates or replaces a file, with any folders that are missing."""
        self._client.get_httpx_client().put(
            f"{self._path}/file", params={"path": path, "executable": executable}, content=content
        )

    def fork(self) -> Colony:
        """A running copy. If this colony runs, it is stopped for that and resumed, and so loses its processes."""
        was_live = self.show().live
        self.close()
        try:
            reply = post_colonies_id_fork.sync(self.id, client=self._client, body=models.PostColoniesIdForkBody())
        finally:
            if was_live:
                self.resume()
        copy = Colony(self._client, expect(models.Launched, reply).id)
        try:
            copy.resume()
        except BaseException:
            with suppress(Exception):
                copy.close()
            raise
        return copy

    def resume(self) -> None:
        """Starts it again after `close`, and returns once it runs."""
        post_colonies_id_resume.sync(self.id, client=self._client, body=models.PostColoniesIdResumeBody())
        self._await_running()

    def close(self) -> None:
        """Stops it, and keeps its files. It does no harm to a colony that has ended."""
        post_colonies_id_stop.sync(self.id, client=self._client, body=models.PostColoniesIdStopBody())

    def _await_running(self) -> None:
        while (colony := self.show()).status in ("queued", "starting"):
            time.sleep(POLL_SECONDS)
        if not colony.live:
            raise SkepError("failed", f"colony {self.id} has ended: {colony.reason or colony.status}")


def _exec_body(
    command: str | Sequence[str], stdin: str | None, timeout_seconds: int | None
) -> models.PostColoniesIdExecBody:
    body = models.PostColoniesIdExecBody(stdin=stdin, timeout_seconds=timeout_seconds)
    if isinstance(command, str):
        body.script = command
    else:
        body.command = list(command)
    return body
