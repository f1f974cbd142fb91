import os

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.servers import LOOPBACK_ONLY
from mdsformat.encodings import registry

pytest_plugins = ["tests.servers"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No test may wait longer than this, and the Hub's client overflows on a timeout of years.
os.environ.update(LOOPBACK_ONLY, HF_HUB_ETAG_TIMEOUT="200")
for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "S3_ENDPOINT_URL", "AWS_PROFILE"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def user_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("user-cache")
    monkeypatch.setenv("MDSFORMAT_CACHE", str(folder))
    monkeypatch.setattr(registry, "_custom", dict(registry._custom))
    return folder
