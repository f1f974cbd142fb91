"""S3 and its lookalikes.

This uses boto3, not s3fs: s3fs pins botocore, and so cannot be installed beside the boto3 that mosaicml-streaming and
litdata bring. Its reads also share one event loop, whereas these run side by side outside the interpreter's lock.
"""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mdsformat.encodings.base import Buffer
from mdsformat.errors import ConfigError, require
from mdsformat.format.hashes import short_key
from mdsformat.storage import clients
from mdsformat.storage.store import FileStat, Patience, Store

_OPTIONS = {"key", "secret", "token", "profile", "anon", "endpoint_url", "requester_pays"}
_OPTIONS |= {"client_kwargs", "config_kwargs", "s3_additional_kwargs"}
_ERRORS = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 412: FileExistsError}
_READ_SIZE = 1 << 22


class S3Store(Store):
    """Takes the `storage_options` that s3fs does, and so pandas and Dask."""

    def __init__(self, url: str, options: Mapping[str, Any], patience: Patience) -> None:
        if unknown := set(options) - _OPTIONS:
            raise ConfigError(f"unknown storage_options for S3: {sorted(unknown)}; use {', '.join(sorted(_OPTIONS))}")
        super().__init__(url, options, patience)
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.endpoint = (
            options.get("endpoint_url")
            or options.get("client_kwargs", {}).get("endpoint_url")
            or os.environ.get("S3_ENDPOINT_URL")
        )
        payers = os.environ.get("MOSAICML_STREAMING_AWS_REQUESTER_PAYS", "").replace(" ", "").split(",")
        self._payer = {"RequestPayer": "requester"} if options.get("requester_pays", self._bucket in payers) else {}

    def _connect(self) -> Any:
        boto3, botocore, options = require("boto3", "s3"), require("botocore", "s3"), self.options
        session = boto3.Session(
            options.get("key"), options.get("secret"), options.get("token"), profile_name=options.get("profile")
        )
        timeout = self.patience.timeout or 60
        config = {
            "retries": {"total_max_attempts": 1},
            "connect_timeout": timeout,
            "read_timeout": timeout,
            "max_pool_connections": 32,
            # Downloads are checked against the index.
            "response_checksum_validation": "when_required",
        }
        arguments = options.get("client_kwargs", {}) | {"endpoint_url": self.endpoint}
        if options.get("anon") or not ("aws_access_key_id" in arguments or session.get_credentials()):
            config["signature_version"] = botocore.UNSIGNED
        config = require("botocore.config", "s3").Config(**config | options.get("config_kwargs", {}))
        return session.client("s3", config=config, **arguments)

    def _call(self, operation: str, **arguments: Any) -> Any:
        key = short_key("s3", self.endpoint, self.options, self.patience.timeout)
        client = clients.client(key, self._connect)
        try:
            return getattr(client, operation)(Bucket=self._bucket, **self._payer, **arguments)
        except client.exceptions.ClientError as error:
            status, detail = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"]
            raise _ERRORS.get(status, OSError)(f"{detail.get('Code')}: {detail.get('Message')}") from None

    def _read(self, name: str, span: tuple[int, int] | None) -> Buffer:
        deadline = time.monotonic() + (self.patience.timeout or float("inf"))
        extra = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        response = self._call("get_object", Key=self._prefix + name, **extra)
        # NumPy asks for huge pages and does not clear them, which halves the cost of a download.
        data, at = np.empty(response["ContentLength"], np.uint8).data, 0
        body, size = response["Body"], 1 << 10
        try:
            while at < len(data):
                if not (piece := body.read(size)):
                    raise OSError(f"the body ended after {at} of {len(data)} bytes")
                if time.monotonic() > deadline:
                    raise TimeoutError(f"timed out after {self.patience.timeout} s")
                data[at : at + len(piece)] = piece
                # Reads start small, so that a server that trickles meets the deadline too.
                at, size = at + len(piece), min(2 * size, _READ_SIZE)
        finally:
            body.close()
        return data

    def _write(self, name: str, pieces: Sequence[Buffer], exclusive: bool) -> None:
        extra = self.options.get("s3_additional_kwargs", {}) | ({"IfNoneMatch": "*"} if exclusive else {})
        self._call("put_object", Key=self._prefix + name, Body=b"".join(pieces), **extra)

    def _stat(self, name: str) -> FileStat:
        try:
            found = self._call("head_object", Key=self._prefix + name)
        except FileNotFoundError, PermissionError:
            # The answer to HEAD has no body, and so no reason. The answer to GET has.
            self._read(name, (0, 1))
            raise
        return FileStat(found["ContentLength"], found["ETag"].strip('"'), found["LastModified"].timestamp())

    def _list(self, deep: bool) -> dict[str, FileStat]:
        found, more = {}, dict[str, str]()
        while True:
            page = self._call("list_objects_v2", Prefix=self._prefix, **more, **({} if deep else {"Delimiter": "/"}))
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    stat = FileStat(item["Size"], item["ETag"].strip('"'), item["LastModified"].timestamp())
                    found[item["Key"].removeprefix(self._prefix)] = stat
            if not page.get("IsTruncated"):
                return found
            more = {"ContinuationToken": page["NextContinuationToken"]}

    def _delete(self, name: str) -> None:
        self._call("delete_object", Key=self._prefix + name)
