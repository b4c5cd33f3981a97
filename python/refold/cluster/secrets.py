"""Which environment variables are withheld from a cluster whose traffic others can read."""

import fnmatch
import os
import re
from collections.abc import Collection, Mapping

from refold.identity.environment import SEND

# A program that finds no key may go on without one, and give another answer. With this it fails.
PLACEHOLDER = "withheld-by-refold"

_SECRET_NAME = re.compile(
    r"""(KEY|TOKEN|SECRETS?|PASS|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|WEBHOOK)\d*(_|$)
    | (^|_)(AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|DSN|JWT|KEYS|PAT|PW|PWD|SAS)\d*(_|$)""",
    re.IGNORECASE | re.VERBOSE,
)
_SECRET_VALUE = re.compile(
    r"""://[^/@\s]*:[^@\s]+@ | https?://[^/@\s]+@ | PRIVATE\ KEY-----
    | (password|pwd|secret|token|sig|signature|(access|account|api)[_-]?key)(=|":)""",
    re.IGNORECASE | re.VERBOSE,
)
# They only give access, and they work only together.
_AWS_KEYS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
_AWS_ROLES = "AWS_CONTAINER_", "AWS_EC2_METADATA_", "AWS_ROLE_", "AWS_WEB_IDENTITY_"


def looks_secret(name: str, value: str) -> bool:
    """A path is no secret, even if its file holds one."""
    if not value or (os.path.isabs(value) and os.path.exists(value)):
        return False
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))


def withheld(named: Collection[str] | None = None) -> list[str]:
    """This process's variables that look secret, and that neither the job nor the user names."""
    patterns = os.environ.get(SEND, "").replace(",", " ").split()
    return sorted(
        name
        for name, value in os.environ.items()
        if name not in (named or ())
        and looks_secret(name, value)
        and not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    )


def site_environment(sent: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """The client's environment, with the worker's `own` access to AWS for withheld keys."""
    if sent.get("AWS_SECRET_ACCESS_KEY") != PLACEHOLDER:
        return dict(sent)
    access = {n: value for n, value in own.items() if n in _AWS_KEYS or n.startswith(_AWS_ROLES)}
    return {name: value for name, value in sent.items() if name not in _AWS_KEYS} | access


def notice(names: Collection[str]) -> str:
    return (
        f"the cluster has no TLS, so its workers do not get {', '.join(names)}. "
        f"Name those that the job needs in {SEND}."
    )
