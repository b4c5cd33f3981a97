"""One test's own part of the bucket, which refold reaches through a relay."""

import os

from benchmarks import s3_server


class Bucket:
    def __init__(self, server):
        prefix = os.urandom(8).hex()
        self.server, self.relay = server, s3_server.Relay(server)
        self.url, self.store = f"s3://{s3_server.BUCKET}/{prefix}", server.store(prefix)
        own_files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), "/none")
        self.variables = s3_server.variables(self.relay.server_port) | own_files

    def put(self, key, content):
        self.store.put(key, content)

    def sizes(self, folder):
        return {one["path"]: one["size"] for one in self.store.list(folder).collect()}
