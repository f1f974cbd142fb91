"""The storage contract against emulators of GCS and Azure."""

import base64
import sys
import uuid

import pytest

from benchmarks.servers import free_port, serving
from mdsformat import ExistsError, NotFoundError, StreamingDataLoader, StreamingDataset, merge_index, verify
from tests.support import ROOT, batch_ids, flat, row, stored_ids, write_ids

pytestmark = pytest.mark.filterwarnings("ignore")


def gcs(port, folder):
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-H", "127.0.0.1", "--port", str(port)]
    with serving([*command, "--default-bucket=bucket", "--in-memory"], port, cwd=folder) as url:
        yield "gs://bucket", {"endpoint_url": url, "token": "anon", "project": "test"}


def azure(port, folder):
    from azure.storage.blob import BlobServiceClient

    key = base64.b64encode(b"dummy").decode()
    command = ["env", f"AZURITE_ACCOUNTS=test:{key}", ROOT / ".tools/azurite/node_modules/.bin/azurite-blob"]
    command += ["--blobHost=127.0.0.1", f"--blobPort={port}", "--skipApiVersionCheck", "--disableTelemetry"]
    with serving(command, port, cwd=folder) as url:
        connection = f"DefaultEndpointsProtocol=http;AccountName=test;AccountKey={key};BlobEndpoint={url}/test;"
        BlobServiceClient.from_connection_string(connection).create_container("bucket")
        yield "azure://bucket", {"connection_string": connection}


@pytest.fixture(scope="module", params=[gcs, azure])
def bucket(request, tmp_path_factory):
    yield from request.param(free_port(), tmp_path_factory.mktemp("emulator"))


@pytest.fixture
def place(bucket):
    return f"{bucket[0]}/{uuid.uuid4().hex}", {"storage_options": bucket[1]}


def test_modes_merging_and_verifying(place):
    url, options = place
    with pytest.raises(NotFoundError, match=r"index\.json"):
        stored_ids(url, **options)
    write_ids(f"{url}/a", 25, **options)
    with pytest.raises(ExistsError):
        write_ids(f"{url}/a", 1, **options)
    write_ids(f"{url}/a", 15, mode="overwrite", hashes=[], **options)
    write_ids(f"{url}/a", [15], mode="append", compression="zstd", **options)
    write_ids(f"{url}/b", [16], **options)
    merge_index(url, **options)
    assert stored_ids(url, **options) == list(range(17))
    assert verify(url, **options).samples == 17


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_reading_in_the_parent_and_then_in_workers(place, context):
    url, options = place
    dataset = StreamingDataset(remote=write_ids(url, 60, **options), shuffle=True, **options)
    assert dataset[0] == row(0)
    loader = StreamingDataLoader(dataset, 4, num_workers=2, multiprocessing_context=context, timeout=40)
    assert sorted(flat(batch_ids(loader))) == list(range(60))
