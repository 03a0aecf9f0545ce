"""A server's HTTP API, with its credentials. No message holds a secret, so none repeats what `requests` says."""

import ssl
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import requests
from requests.auth import HTTPBasicAuth

from fomostream.errors import InputError

# What users may set, with its type.
ENDPOINT_OPTIONS: dict[str, type | list[str]] = dict.fromkeys(
    ["username", "password", "token", "token_file", "ca_file", "cert_file", "key_file", "tenant"], str
)
CONNECT_SECONDS, ANSWER_SECONDS = 5, 10
# Prometheus and Mimir answer 499 to a query that was cancelled, as it is when a part of them restarts.
PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS, 499)


class Unavailable(Exception):
    """The server may answer if it is asked again."""


class Endpoint:
    """`name` says what the server is. Its text is safe to log."""

    def __init__(self, name: str, url: str, options: Mapping[str, str]) -> None:
        self.name, self._token = name, options.get("token")
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_url = False
        if not is_url or "@" in parts.path + parts.query + parts.fragment:
            raise InputError(f"the address of {name} must be like http://host:port, with any password percent-encoded")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        for option, path in options.items():
            if option.endswith("_file") and not Path(path).exists():
                raise InputError(f"the {option} of {name}, {path}, does not exist")
        self._token_file, self._verify = options.get("token_file"), options.get("ca_file", True)
        self._session = session = requests.Session()
        session.params = dict(parse_qsl(parts.query))
        if tenant := options.get("tenant", "").strip():
            if not (tenant.isascii() and tenant.isprintable()):
                raise InputError(f"the tenant of {name} must be one line of ASCII")
            session.headers["X-Scope-OrgID"] = tenant
        if "cert_file" in options:
            session.cert = options["cert_file"], options.get("key_file", options["cert_file"])
        if self._token or self._token_file:
            session.auth = self._bear_token
        elif username := options.get("username", unquote(parts.username or "")):
            password = options.get("password", unquote(parts.password or ""))
            session.auth = HTTPBasicAuth(username.encode(), password.encode())

    def __str__(self) -> str:
        return f"{self.name} at {self.url}"

    def request(
        self, path: str, params: Mapping[str, Any] | None = None, seconds: float = ANSWER_SECONDS
    ) -> requests.Response:
        """Any answer but an outage or a refusal of the credentials."""
        response = self.send(path, params, seconds)
        status = response.status_code
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise InputError(f"{self} answers {status}: check the username and password, or the token, and any tenant")
        if status >= 500 or status in PASSING:
            raise Unavailable(f"{self} answers {status}")
        return response

    def send(
        self, path: str, params: Mapping[str, Any] | None = None, seconds: float = ANSWER_SECONDS, body: Any = None
    ) -> requests.Response:
        """Any answer at all. A `body` is posted as JSON."""
        method, timeout = "GET" if body is None else "POST", (CONNECT_SECONDS, seconds)
        try:
            return self._session.request(
                method, self.url + path, params, json=body, timeout=timeout, verify=self._verify
            )
        except requests.RequestException as error:
            raise self._failure(error) from None

    def _bear_token(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # A file is read each time, since Kubernetes rotates its tokens.
        token = (self._token or Path(self._token_file or "").read_text("utf-8-sig", "replace")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"the token for {self} must be one line of ASCII")
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    def _failure(self, error: BaseException) -> Exception:
        while cause := error.__cause__ or error.__context__:
            error = cause
        if isinstance(error, ssl.SSLCertVerificationError):
            return InputError(f"the certificate of {self} is not trusted: {error.verify_message}. Set ca_file")
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
            return InputError(f"TLS with {self} failed ({error.reason}): check https://, cert_file and key_file")
        return Unavailable(f"no answer from {self} ({getattr(error, 'strerror', None) or type(error).__name__})")
