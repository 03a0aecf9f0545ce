"""What SASL's mechanisms need beyond a name and a password."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kafka.net.sasl.oauth import AbstractTokenProvider

from fomostream.errors import InputError


class _TokenFile(AbstractTokenProvider):
    """It is read at each login, since tokens expire and something else renews them."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)

    def token(self) -> str:
        return self.path.read_text("utf-8-sig", "replace").strip()


def login_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """For kafka-python, which would otherwise find what is missing only on its own thread, and time out."""
    mechanism = options.get("sasl_mechanism")
    if mechanism == "AWS_MSK_IAM" and not find_spec("botocore"):
        raise InputError("the SASL mechanism AWS_MSK_IAM needs botocore: pip install botocore")
    if mechanism != "OAUTHBEARER":
        return {}
    if not Path(path := options.get("sasl_oauth_token_file", "")).is_file():
        raise InputError("the SASL mechanism OAUTHBEARER needs a file with the token: check sasl_oauth_token_file")
    return {"sasl_oauth_token_provider": _TokenFile(path)}
