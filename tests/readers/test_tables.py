import io

import polars as pl
import pytest

from ringprof_core import InputError, diagnose, scaling, summarize
from ringprof_core.errors import AmbiguousColumns
from tests.logs import notes, one_run, read

SCALING = [
    "gpus,time_s\n1,1200.5\n4,400.25",
    "Sweep of May\n\n# GPUs;Step time (s)\n1;1.200,5\n;\n4;400,25\n",
    "Number of GPUs\tIteration time [ms]\n1\t1,200,500\n4\t400,250\n",
    "| nGPUs | Time |\n|---|--:|\n| 1 | 1200.5 s |\n| 4 | 400250 ms |\n",
    'sep=,\nWORLD_SIZE, seconds_per_100_batches\n"1","120,050.0"\n4,40025\nTotal,160075\n',
    "gpus   time\n   1   1200.5\n   4   400.25\n",
]


@pytest.mark.parametrize("text", SCALING)
def test_scaling_tables_typed_by_hand(text):
    [series] = scaling(read({"sweep.csv": text}).or_raise())
    assert [(point.gpus, point.time_s) for point in series.points] == [
        (1, pytest.approx(1200.5)),
        (4, pytest.approx(400.25)),
    ]


def test_series_and_throughput():
    runs = read("framework,gpus,tokens/s\na,1,100\na,2,150\nb,1,100\nb,2,200\n").runs
    assert {s.series: s.points[1].efficiency for s in scaling(runs)} == {"a": 0.75, "b": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [('gpus,time_s\n1,"1,200"\n', "line 2: the comma"), ("gpus,time_s\n1,1,5\n2,0,8\n", "more cells")],
)
def test_an_ambiguous_number_is_not_guessed(text, cause):
    with pytest.raises(InputError, match=cause):
        one_run(text)


def test_ambiguous_columns_can_be_mapped():
    text = "size,secs_a,secs_b\n2,1.5,9\n"
    with pytest.raises(AmbiguousColumns) as problem:
        one_run(text)
    assert problem.value.columns == ("size", "secs_a", "secs_b")
    summary = summarize(one_run(text, columns={"gpus": "size", "time": "secs_a"}))
    assert (summary.gpus, summary.time_s) == (2, 1.5)


@pytest.mark.parametrize("write", ["write_csv", "write_parquet"])
def test_a_wide_table_of_ranks(write):
    table = pl.DataFrame(
        [
            {"Step": n, "Rank": r, "Compute (ms)": 100 + 50 * (r == 2), "wait_ms": 50 * (r != 2)}
            for n in range(6)
            for r in range(4)
        ]
    )
    getattr(table, write)(buffer := io.BytesIO())
    run = one_run(buffer.getvalue())
    assert (summarize(run).time_s, summarize(run).iterations) == (pytest.approx(0.15), 6)
    assert [(found.kind, found.ranks) for found in diagnose(run).findings] == [("slow_gpu", (2,))]


def test_a_last_number_shorter_than_its_column_is_cut_off():
    run = one_run("rank,compute_s\n0,0.125\n1,0.126\n2,0.127\n3,0.1")
    assert run.ranks.height == 3
    assert "ends inside a number" in notes(run)


def test_slips_of_the_hand_and_a_total_row():
    runs = read("series,gpus,time_s\nfsdp,1,８\nFSDP.,2,4\nfsdp,4,2\nTotal,7,14\n").runs
    assert [[point.time_s for point in series.points] for series in scaling(runs)] == [[8, 4, 2]]


def test_a_header_alone_is_named():
    with pytest.raises(InputError, match="without rows"):
        one_run("gpus,time_s\n")
