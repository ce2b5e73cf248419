"""Starts Headroom in a colony, for one turn of an agent. It never runs on the host.

The argument is the id of the agent's process, with which Headroom ends. This prints Headroom's port once it serves, or
says on stderr why it does not and exits with 1.

The command `headroom proxy` is not used: it refuses to start without large packages for models, which are off here.
"""

# mypy: disable-error-code="import"

import http.client
import logging
import os
import select
import signal
import socket
import sys
import tempfile
import threading
from typing import Any, TextIO

# Well above the time that it takes in the lab, and well below that after which a silent agent is stopped.
START_SECONDS = 600
# Long enough that the gateway's timeout for a provider always comes first.
REQUEST_SECONDS = 24 * 3600
# Enough for the end of a traceback.
SHOWN_LINES = 5

SETTINGS = {
    "HEADROOM_OFFLINE": "1",
    "HEADROOM_TELEMETRY": "off",
    "HEADROOM_STATELESS": "true",
    # It would add a tool that runs at the provider, which the gateway refuses. The pattern matches no model.
    "HEADROOM_TOOL_SEARCH": "0",
    "HEADROOM_OPENAI_TOOL_SEARCH_MODELS": "(?!)",
}


def make_app() -> Any:
    from headroom.agent_savings import seed_proxy_env_defaults
    from headroom.proxy.server import ProxyConfig, create_app

    seed_proxy_env_defaults()
    config = ProxyConfig(
        anthropic_api_url=os.environ.get("ANTHROPIC_BASE_URL"),
        openai_api_url=os.environ.get("OPENAI_BASE_URL"),
        offline=True,
        stateless=True,
        subscription_tracking_enabled=False,
        # What it dropped could not be fetched again in a later turn, which has a new Headroom.
        lossless=True,
        read_lifecycle=False,
        ccr_inject_tool=False,
        ccr_inject_marker=False,
        ccr_handle_responses=False,
        # These need models.
        disable_kompress=True,
        image_optimize=False,
        # Limits and prices are the gateway's job, and retries are the agent's.
        cache_enabled=False,
        rate_limit_enabled=False,
        retry_enabled=False,
        cost_tracking_enabled=False,
        request_timeout_seconds=REQUEST_SECONDS,
    )
    return create_app(config)


def end_with(agent: int) -> None:
    select.select([agent], [], [])
    os._exit(0)


def serve(listener: socket.socket, agent: int) -> None:
    """Serves on `listener` until the process ends that the descriptor `agent` stands for."""
    threading.Thread(target=end_with, args=[agent], daemon=True).start()
    # Otherwise each request adds a dozen lines to the log.
    logging.disable(logging.INFO)
    import uvicorn

    uvicorn.Server(uvicorn.Config(make_app())).run([listener])


def detach(folder: str, log: TextIO) -> None:
    """Leaves the agent's terminal, streams and repository, and finds the packages beside this file."""
    os.setsid()
    os.dup2(log.fileno(), sys.stdout.fileno())
    os.dup2(log.fileno(), sys.stderr.fileno())
    sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "site"))
    # The packages are read-only, so their bytecode is kept here for the next turn.
    sys.pycache_prefix = os.path.join(folder, "bytecode")
    os.chdir(folder)
    os.environ.update(SETTINGS, HOME=folder)


def answers(port: int) -> bool:
    """Waits for Headroom's first answer. If it exits before that, the connection is reset."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=START_SECONDS)
    try:
        connection.request("GET", "/livez")
        return connection.getresponse().status == 200
    except TimeoutError:
        print(f"Headroom was not ready after {START_SECONDS} seconds", file=sys.stderr)
        return False
    except OSError:
        return False


def main() -> None:
    agent = os.pidfd_open(int(sys.argv[1]))
    folder = os.path.join(tempfile.gettempdir(), "skep-headroom")
    os.makedirs(folder, exist_ok=True)
    log = open(os.path.join(folder, "log"), "w")
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]

    server = os.fork()
    if server == 0:
        detach(folder, log)
        serve(listener, agent)
        return

    listener.close()
    if answers(port):
        print(port)
        return
    os.kill(server, signal.SIGKILL)
    with open(log.name, errors="replace") as written:
        sys.stderr.writelines(written.readlines()[-SHOWN_LINES:])
    sys.exit(1)


main()
