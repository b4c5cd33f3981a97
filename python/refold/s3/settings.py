"""Finds the endpoint, the region and the credentials, in the order of AWS's own tools.

Left to itself, obstore ignores profiles and asks the instance's metadata service, whatever the
endpoint. So it is always told where its credentials come from.
"""

import datetime
import functools
import os
from typing import Any

from refold.errors import RefoldError

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_NAMED_SOURCES = (
    *("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)


def store_arguments() -> dict[str, Any]:
    """For obstore's `S3Store`. Without credentials, requests go unsigned."""
    found: dict[str, Any] = {
        "endpoint": _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
        "region": _variable("AWS_REGION", "AWS_DEFAULT_REGION"),
    }
    keys = {
        "access_key_id": _variable("AWS_ACCESS_KEY_ID"),
        "secret_access_key": _variable("AWS_SECRET_ACCESS_KEY"),
    }
    if any(keys.values()) and not all(keys.values()):
        raise RefoldError("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")
    is_settled = all(keys.values()) and any(found.values()) and not _variable("AWS_PROFILE")
    # botocore takes a third of a second to import.
    if not is_settled and _has_more_to_say():
        found = _from_botocore() | {name: value for name, value in found.items() if value}
    elif all(keys.values()):
        found |= keys | {"session_token": _variable("AWS_SESSION_TOKEN")}
    found["skip_signature"] = not found.keys() & {"access_key_id", "credential_provider"}
    return {name: value for name, value in found.items() if value is not None}


def attempts() -> int:
    given = _variable("AWS_MAX_ATTEMPTS") or "11"
    if not given.isdecimal() or not int(given):
        raise RefoldError(f"AWS_MAX_ATTEMPTS must be a number of at least 1, not {given!r}")
    return int(given)


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _wants_metadata() -> bool:
    return os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"


def _has_more_to_say() -> bool:
    files = (os.path.expanduser(_variable(name) or usual) for name, usual in _FILES.items())
    return bool(_variable(*_NAMED_SOURCES)) or _wants_metadata() or any(map(os.path.exists, files))


def _from_botocore() -> dict[str, Any]:
    from botocore import configprovider, exceptions, session

    try:
        aws = session.Session()
        if not _wants_metadata():
            aws.get_component("credential_provider").remove("iam-role")
        credentials, region = aws.get_credentials(), aws.get_config_variable("region")
        profiles = aws.full_config, aws.get_scoped_config()
        endpoint = configprovider.ConfiguredEndpointProvider(*profiles, "s3").provide()
    except (exceptions.BotoCoreError, exceptions.ClientError, OSError, ValueError) as error:
        raise RefoldError(f"cannot use the AWS settings: {error}") from None
    signing = {"credential_provider": functools.partial(_current, credentials)}
    return {"endpoint": endpoint, "region": region, **(signing if credentials else {})}


def _current(credentials: Any) -> dict[str, object]:
    """botocore renews them ten minutes before they end, and obstore asks five minutes early."""
    now = credentials.get_frozen_credentials()
    until = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=9)
    keys = {"access_key_id": now.access_key, "secret_access_key": now.secret_key}
    return {**keys, "token": now.token, "expires_at": until}
