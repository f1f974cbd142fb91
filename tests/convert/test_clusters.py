import datetime as dt
import os
import shutil
import time
from decimal import Decimal

import pandas as pd
import pytest
from torch.utils.data import DataLoader

from benchmarks.servers import local_spark
from mdsformat import StreamingDataset, TaskError, dataframe_to_mds, merge_index, read_mds, write_parallel
from tests.support import COLUMNS, row, stored_ids

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def spark():
    if not shutil.which("java") and "JAVA_HOME" not in os.environ:
        pytest.skip("Spark needs Java")
    with local_spark("local[2,3]") as session:
        yield session


@pytest.fixture(scope="module")
def dask_client(tmp_path_factory):
    from distributed import Client

    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": tmp_path_factory.mktemp("dask"),
    }
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


def test_the_founding_case(spark, tmp_path, monkeypatch):
    rows = [(n, ["a", "b", "c", "d"][: n + 1], [1.0, 2.0, 3.0, 4.0][n:]) for n in range(4)]
    frame = spark.createDataFrame(rows, "label int, data1 array<string>, data2 array<float>")

    def samples(frame):
        yield from frame.to_dict("records")

    monkeypatch.chdir(tmp_path)
    columns = {"label": "int64", "data1": "json", "data2": "json"}
    dataframe_to_mds(frame, merge_index=True, mds_kwargs={"out": "relative", "columns": columns}, udf_iterable=samples)
    dataset = StreamingDataset(local=tmp_path / "relative", remote=None, batch_size=1, predownload=4)
    batches = DataLoader(dataset, batch_size=1, num_workers=1)
    assert [(b["label"].item(), b["data1"][0], b["data2"][0]) for b in batches] == rows


def test_spark_types_survive_nulls_in_a_later_partition(spark, tmp_path):
    from pyspark.ml.linalg import Vectors
    from pyspark.sql import functions

    when = dt.datetime(2020, 1, 2, 3, 4, 5, 6, dt.UTC)
    full = (-1, 2**62 + 1, True, Decimal("1.50"), when.date(), when, [["a"], []], {"k": 1}, b"\0", {"x": 1.5})
    schema = (
        "tiny byte, big long, flag boolean, price decimal(9,2), day date, moment timestamp, words array<array<string>>,"
        "counts map<string,int>, raw binary, point struct<x:double>"
    )
    frame = spark.createDataFrame(spark.sparkContext.parallelize([full, (None,) * 10], 3), schema)
    frame = frame.withColumn("a.b", functions.array(functions.lit(1), functions.lit(2)))
    dataframe_to_mds(frame, mds_kwargs={"out": tmp_path / "a"})
    back = read_mds(tmp_path / "a").to_arrow()
    assert [tuple(own.values()) for own in back.to_pylist(maps_as_pydicts="strict")] == [
        (*full, [1, 2]),
        (*[None] * 10, [1, 2]),
    ]
    assert (back.column_names, back["tiny"].type) == (frame.columns, "int8")
    vectors = spark.createDataFrame([(Vectors.dense([1, 0.1]),), (Vectors.sparse(3, {1: 2}),)], ["v"])
    dataframe_to_mds(vectors, mds_kwargs={"out": tmp_path / "b"})
    assert read_mds(tmp_path / "b").to_arrow()["v"].to_pylist() == [[1, 0.1], [0, 2, 0]]


def test_a_retried_spark_task_adds_no_duplicate(spark, tmp_path):
    def dies_once(frame):
        from pyspark import TaskContext

        yield from ({"id": n, "text": f"sample {n:08d} " * 3} for n in frame["id"].tolist())
        if TaskContext.get().attemptNumber() == 0:
            time.sleep(0.1)
            raise OSError("lost")

    options = {"out": tmp_path, "columns": COLUMNS, "size_limit": 1000}
    dataframe_to_mds(spark.range(200, numPartitions=3), False, options, dies_once)
    merge_index(tmp_path)
    assert stored_ids(tmp_path) == list(range(200))
    assert len(os.listdir(tmp_path)) == 4
    with pytest.raises(TaskError, match=r"row 128: column 'id' \(int8\)"):
        dataframe_to_mds(spark.range(200, numPartitions=1), True, {"out": tmp_path / "bad", "columns": {"id": "int8"}})


def test_dask_frames_and_dask_as_an_executor(dask_client, tmp_path):
    import dask.dataframe

    frame = pd.DataFrame(map(row, range(90))).assign(late=pd.array([*range(89), None], "Int64"))
    dataframe_to_mds(dask.dataframe.from_pandas(frame, npartitions=12), mds_kwargs={"out": tmp_path / "a"})
    assert list(read_mds(tmp_path / "a")) == [row(n) | {"late": n if n < 89 else None} for n in range(90)]
    write_parallel(range(12), row, out=tmp_path / "b", columns=COLUMNS, executor=dask_client.get_executor())
    assert stored_ids(tmp_path / "b") == list(range(12))
