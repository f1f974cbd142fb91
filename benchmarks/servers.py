"""Servers on loopback, and the settings that keep every client there."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import boto3

LOOPBACK_ONLY = {
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYSPARK_PYTHON": sys.executable,
    "MASTER_ADDR": "127.0.0.1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command: list[str], port: int, **options):
    """Run a server until the block ends, and give its URL once it accepts connections."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        deadline = time.monotonic() + 90
        while True:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
                break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@contextmanager
def seaweed(folder: str, bucket: str):
    """A real S3 server with one empty bucket."""
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    command = [shutil.which("weed") or "weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-volume.max=100", "-master.volumeSizeLimitMB=1024", "-master.telemetry=false", "-s3.port.iceberg=0"]
    for name, port in ports.items():
        command += [f"-{name}.port={port}", f"-{name}.port.grpc={free_port()}"]
    # The server takes the keys in its environment as its one account.
    with serving(command, ports["s3"], cwd=folder, env=os.environ | LOOPBACK_ONLY) as url:
        boto3.client("s3", endpoint_url=url).create_bucket(Bucket=bucket)
        yield url


@contextmanager
def local_spark(master: str):
    from pyspark.sql import SparkSession

    settings = {"driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1", "driver.memory": "4g"}
    settings |= {"ui.enabled": "false", "ui.showConsoleProgress": "false", "log.level": "OFF"}
    session = SparkSession.builder.master(master).config(map={f"spark.{k}": v for k, v in settings.items()})
    with session.getOrCreate() as spark:
        yield spark


@contextmanager
def delayed(url: str, seconds: float):
    """A proxy that holds back each request."""
    port = free_port()
    with serving([sys.executable, __file__, str(port), url.rpartition(":")[2], str(seconds)], port) as proxy:
        yield proxy


def _proxy(port: int, target: int, seconds: float) -> None:
    def carry(source, sink, delay):
        buffer = memoryview(bytearray(1 << 20))
        with suppress(OSError), source, sink:
            while size := source.recv_into(buffer):
                if delay and buffer[:4] in (b"GET ", b"HEAD"):
                    time.sleep(delay)
                sink.sendall(buffer[:size])

    with socket.create_server(("127.0.0.1", port)) as server:
        while True:
            near, far = server.accept()[0], socket.create_connection(("127.0.0.1", target))
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for ends in ((near, far, seconds), (far, near, 0)):
                threading.Thread(target=carry, args=ends, daemon=True).start()


if __name__ == "__main__":
    _proxy(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
