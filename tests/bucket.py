"""One test's own part of the bucket, which refold reaches through a relay."""

import os

from benchmarks import s3_server


class Bucket:
    """A prefix in the bucket of the S3 server, and a relay to that server."""

    def __init__(self, server):
        prefix = os.urandom(8).hex()
        self.server, self.relay = server, s3_server.Relay(server)
        self.url, self._prefix = f"s3://{s3_server.BUCKET}/{prefix}", f"{prefix}/"
        own_files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), "/none")
        self.variables = s3_server.variables(self.relay.server_port) | own_files

    def put(self, key, content):
        self.server.client.put_object(Bucket=s3_server.BUCKET, Key=self._prefix + key, Body=content)

    def delete(self, key):
        self.server.client.delete_object(Bucket=s3_server.BUCKET, Key=self._prefix + key)

    def sizes(self, folder):
        pages = self.server.client.get_paginator("list_objects_v2").paginate(
            Bucket=s3_server.BUCKET, Prefix=f"{self._prefix}{folder}/"
        )
        listed = (one for page in pages for one in page.get("Contents", ()))
        return {one["Key"].removeprefix(self._prefix): one["Size"] for one in listed}
