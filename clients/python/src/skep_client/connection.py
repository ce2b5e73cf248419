"""Makes the generated client, and turns each refusal into an exception."""

import ipaddress
from typing import TypeVar

import httpx

from .generated import AuthenticatedClient

# Only connecting has a limit. A fork takes as long as it must, and the server bounds a command.
TIMEOUT = httpx.Timeout(None, connect=15)

T = TypeVar("T")


class SkepError(Exception):
    """What the server refused or could not do. `code` is the API's, such as `conflict`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def connect(url: str, token: str) -> AuthenticatedClient:
    """A client whose every call raises `SkepError` unless it succeeds."""
    address = httpx.URL(url)
    is_local = _is_loopback(address.host)
    if address.scheme != "https" and not (address.scheme == "http" and is_local):
        raise ValueError("the token would travel in the clear; give a URL that is HTTPS or on loopback")
    origin = f"{address.scheme}://{address.netloc.decode()}"
    return AuthenticatedClient(
        base_url=origin,
        token=token,
        timeout=TIMEOUT,
        # Through a relay, every write needs this header.
        headers={"Origin": origin},
        # A proxy from the environment would see the token of a local call.
        httpx_args={"trust_env": not is_local, "event_hooks": {"response": [_raise_refusal]}},
    )


def expect(kind: type[T], reply: object) -> T:
    """Narrows the reply of a generated call, whose type allows for the errors that are raised instead."""
    if not isinstance(reply, kind):
        raise SkepError("failed", f"the server sent no {kind.__name__}")
    return reply


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _raise_refusal(response: httpx.Response) -> None:
    if response.is_success:
        return
    response.read()
    try:
        error = response.json()["error"]
        refusal = SkepError(error["code"], error["message"])
    except (ValueError, KeyError, TypeError):
        refusal = SkepError("failed", f"status {response.status_code} did not come from skep; check the URL")
    raise refusal
