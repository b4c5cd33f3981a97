"""An S3 client with the endpoint, the region, the credentials and the certificates of AWS's tools.

botocore resolves each of them by itself, so keys in the environment do not hide a profile's
endpoint. What refold adds is that the instance's metadata service is asked only on request.
"""

import datetime
import os
import re
from typing import Any, NamedTuple

from botocore import UNSIGNED, config, exceptions, session, utils

from refold.errors import RefoldError

_ATTEMPTS = 11
# For each block that is sent or received, so a large transfer on a slow line is not cut off.
_SILENT_SECONDS = 60
_CONNECTIONS = 64
_SECRET_VARIABLES = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
)


class ClientSettings(NamedTuple):
    """A client, with how often it tries and where its credentials come from."""

    # It tries each request once.
    client: Any
    attempts: int
    # None if requests go unsigned.
    credentials: Any


def resolve() -> ClientSettings:
    """Without credentials, requests go unsigned."""
    try:
        aws = _session()
        credentials = aws.get_credentials()
        return ClientSettings(_client(aws, credentials is None), _attempts(aws), credentials)
    except (exceptions.BotoCoreError, exceptions.ClientError, OSError, ValueError) as error:
        advice = ". It must start with https:// or http://" * ("Invalid endpoint" in str(error))
        problem = without_secrets(str(error), None)
        raise RefoldError(f"cannot use the AWS settings: {problem}{advice}") from None


def without_secrets(message: str, credentials: Any) -> str:
    """A library's or a server's words, less the credentials and any password in a URL."""
    # Their public attributes would renew them, with another request.
    held = vars(credentials) if credentials else {}
    secrets = [value for name, value in held.items() if name.endswith(("secret_key", "token"))]
    secrets += map(os.environ.get, _SECRET_VARIABLES)
    for part in (part for one in secrets if isinstance(one, str) for part in one.split()):
        message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(part)}(?![A-Za-z0-9])", "...", message)
    return re.sub(r"[^/\s:]*:[^/\s]*@", "...@", message)


def _session() -> Any:
    aws = session.Session()
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        # The mode `auto` asks the service for the instance's region.
        aws.set_config_variable("defaults_mode", "legacy")
        aws.get_component("credential_provider").remove("iam-role")
    aws.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_time)
    return aws


def _client(aws: Any, is_unsigned: bool) -> Any:
    own = config.Config(
        signature_version=UNSIGNED if is_unsigned else None,
        retries={"mode": "standard", "total_max_attempts": 1},
        connect_timeout=_SILENT_SECONDS,
        read_timeout=_SILENT_SECONDS,
        max_pool_connections=_CONNECTIONS,
        # Many servers know no trailing checksums. The signature covers the body.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    # botocore knows neither AWS_REGION, which AWS's other tools do, nor Arrow's AWS_ENDPOINT.
    has_url = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    endpoint = None if has_url else os.environ.get("AWS_ENDPOINT") or None
    region = os.environ.get("AWS_REGION") or None
    return aws.create_client("s3", region_name=region, endpoint_url=endpoint, config=own)


def _attempts(aws: Any) -> int:
    try:
        given: int | None = aws.get_config_variable("max_attempts")
    except ValueError:
        given = 0
    if given is not None and given < 1:
        raise RefoldError("AWS_MAX_ATTEMPTS, or max_attempts, must be a number of at least 1")
    return given or _ATTEMPTS


def _time(text: str) -> datetime.datetime:
    """botocore's own parser would take most of a listing's time."""
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        time = utils.parse_timestamp(text)
    return time
