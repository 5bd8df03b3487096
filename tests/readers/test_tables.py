import io
from datetime import datetime, timedelta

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
    [
        ('gpus,time_s\n1,"1,200"\n', "line 2: the comma"),
        ("gpus,time_s\n1,1,5\n2,0,8\n", "more cells"),
        ("8 gpus: 273,000 tokens/s", "decimals or thousands"),
        ("gpus\ttokens/s\n1\t35,214\n8\t273,508\n", "decimals or thousands"),
        ("gpus\ttime_s\n1\t4,000\n2\t2,000\n", "decimals or thousands"),
        ("gpus;tokens/s\n1;35,000\n8;273,000\n", "decimals or thousands"),
        ("gpus;ms\n1;1.000\n2;520\n", "decimals or thousands"),
    ],
)
def test_an_ambiguous_number_is_not_guessed(text, cause):
    with pytest.raises(InputError, match=cause):
        one_run(text)


@pytest.mark.parametrize(
    "text",
    [
        "8 gpus: 1m 32s\n16 gpus: 51s",
        "8 GPUs took 1 min 32 sec.\n16 GPUs took 51 seconds.",
        "8 gpus: 1 minute 32 seconds\n16 gpus: 0m51s",
        "gpus time\n8 1m 32s\n16 51s\n",
        "gpus,time\n8,1m 32s\n16,0h 0m 51s\n",
        "gpus 8 16\ntime 1m 32s 51s\n",
    ],
)
def test_a_time_typed_in_several_parts(text):
    assert [(run.facts.gpus, summarize(run).time_s) for run in read(text).or_raise()] == [(8, 92), (16, 51)]


@pytest.mark.parametrize("other", ["1,090,000", "35,000", "35000", "980"])
@pytest.mark.parametrize(
    "form",
    [
        "8 gpus: {} tokens/s\n32 gpus: {} tokens/s",
        "8 gpus: {} tokens per second\n32 gpus: {} tokens per second",
        "gpus  tokens/s\n8  {}\n32  {}\n",
        "gpus, tokens/s\n8, {}\n32, {}\n",
        "gpus 8 32\ntokens/s {} {}\n",
    ],
)
def test_a_throughputs_column_settles_its_commas(form, other):
    runs = read(form.format("273,000", other)).or_raise()
    assert [summarize(run).tokens_per_s for run in runs] == [273_000, int(other.replace(",", ""))]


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


def times(text, name="t.csv", **columns):
    return [summarize(run).time_s for run in read({name: text}, columns=columns).or_raise()]


@pytest.mark.parametrize(
    ("header", "cell", "seconds"),
    [
        ("ms per step", "250", 0.25),
        ("s/it", "2.5", 2.5),
        ("it/s", "4", 0.25),
        ("steps per min", "30", 2),
        ("time/ms", "250", 0.25),
        ("train/step_time_ms", "250", 0.25),
        ("time_min", "1.5", 90),
        ("Time (m)", "1.5", 90),
        ("time in hours", "0.5", 1800),
        ("time (x1000 s)", "1.5", 1500),
        ("step (ms)", "250", 0.25),
        ("speed", "22.0s/it", 22),
        ("speed", "4 it/s", 0.25),
        ("throughput", "4 it/s", 0.25),
        ("Time", "1:20:00", 4800),
        ("Time", "1-01:00:00", 90_000),
        ("Time (h:mm)", "1:20", 4800),
        ("Time (mm:ss)", "1:20.5", 80.5),
        ("Time", "1h 20m", 4800),
        ("Time", "20m", 1200),
        ("time (s)", "**2.5** ", 2.5),
        ("time (s)", "2.5 ± 0.1", 2.5),
    ],
)
def test_a_unit_of_time_is_never_dropped(header, cell, seconds):
    assert times(f"gpus;{header}\n8;{cell}\n") == [pytest.approx(seconds)]


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("tokens/s (k)", "120"),
        ("kTokens/s", "120"),
        ("Mtok/s", "0.12"),
        ("tokens/s (x1000)", "120"),
        ("tokens per hour (millions)", "432"),
        ("tokens/s/GPU", "15000"),
        ("tokens/s", "120k"),
        ("speed", "120k tok/s"),
    ],
)
def test_the_scale_of_a_throughput(header, cell):
    summary = summarize(one_run(f"gpus,{header}\n8,{cell}\n"))
    assert (summary.tokens_per_s, summary.time_s) == (pytest.approx(120_000), None)


def test_a_rate_is_not_taken_for_the_time_that_it_names():
    with pytest.raises(AmbiguousColumns):
        one_run("gpus,ns/day\n1,10\n2,19\n")


@pytest.mark.parametrize(
    ("text", "columns", "gpus"),
    [
        ("nodes,gpus_per_node,time_s\n1,4,9\n2,4,5\n", {}, [4, 8]),
        ("GPUs,time_s\n1x4,9\n2 x 4,5\n", {}, [4, 8]),
        ("GPUs,time_s\n4x A100,9\n8 A100,5\n", {}, [4, 8]),
        ("Ranks,GPUs,time_s\n1,4,9\n2,8,5\n", {}, [4, 8]),
        ("tp,dp,time_s\n2,2,9\n2,4,5\n", {}, [4, 8]),
        ("nodes,time_s\n1,9\n2,5\n", {"gpus_per_node": "4"}, [4, 8]),
        ("nodes,time_s\n1,9\n2,5\n", {}, [8, 16]),
    ],
)
def test_gpu_counts_that_are_products(text, columns, gpus):
    runs = read(text, columns=columns).or_raise()
    assert [run.facts.gpus for run in runs] == gpus
    assert ("8 GPUs a node are assumed" in notes(runs[0])) == (gpus == [8, 16])


def test_a_wandb_panel_against_relative_time():
    rows = "".join(f"{12.5 * n},{5 * n},{5 * n},3\n" for n in range(1, 5))
    assert times("Relative Time (Process),a - _step,a - _step__MIN,a - loss\n" + rows) == [2.5]


def test_a_time_column_that_is_not_used_is_named():
    run = one_run("gpus,step_ms,allreduce_ms\n8,200,30\n")
    assert (summarize(run).time_s, "allreduce_ms was left out" in notes(run)) == (0.2, True)
    assert "eval" in notes(one_run("iteration,rank,compute_s,wait_s,eval_s\n0,0,1,1,5\n"))


def test_layouts_of_one_job_stay_apart_and_repeats_do_not():
    text = "model,gpus,tp,pp,method,time_s,mem_gb\n7B,8,2,4,a,3,10\n7B,8,2,4,a,3.2,11\n7B,8,4,1,a,2,9\n7B,8,4,1,b,1,9\n"
    runs = read(text + "13B,8,8,1,a,6,20\n").or_raise()
    assert [(run.facts.series, run.facts.variant, run.iterations.height) for run in runs] == [
        ("7B", "TP 2 x PP 4, a", 2),
        ("7B", "TP 4, a", 1),
        ("7B", "TP 4, b", 1),
        ("13B", None, 1),
    ]
    assert runs[1].layout.describe() == "TP 4 x DP 2"


def test_a_setting_that_was_run_at_several_sizes_is_a_series():
    runs = read("gpus,zero,time_s\n1,2,8\n2,2,4\n1,3,9\n2,3,6\n").runs
    assert {s.series: s.points[1].speedup for s in scaling(runs)} == {"zero 2": 2, "zero 3": 1.5}


def test_a_markdown_table_between_prose():
    text = (
        "Results\n\n| **size** | memory | speed |\n|--|--|--|\n|2|9GiB|4.0s/it|\n|4|5GiB|2it/s|\n\nMore:\n| a | b |\n"
    )
    assert times(text, gpus="size") == [4, 0.5]


def rank_rows(row, ranks=range(4)):
    """Six iterations of 1.5 s, in which rank 2 computes for 1.3 s and the others for 1.0 s."""
    return "".join(f"{row(n, r, 1300 if r == 2 else 1000, 200 if r == 2 else 500)}\n" for n in range(6) for r in ranks)


JOBS = {
    "a file a rank": {
        f"job/rank{rank}.csv": "iteration,rank,compute_ms,wait_ms\n" + rank_rows(lambda *row: str(row)[1:-1], [rank])
        for rank in range(4)
    },
    "the rank in the file's name": {
        f"job/rank_{rank}.csv": "step,compute_ms,wait_ms,loss\n"
        + rank_rows(lambda n, r, compute, wait: f"{n},{compute},{wait},0.{r}", [rank])
        for rank in range(4)
    },
    "a file for each half": {
        f"job/part{half}.csv": "iteration,rank,compute_ms,wait_ms\n"
        + "".join(rank_rows(lambda *row: str(row)[1:-1]).splitlines(keepends=True)[12 * half :][:12])
        for half in range(2)
    },
    "epoch and batch": "epoch,batch,rank,compute_ms,wait_ms\n"
    + rank_rows(lambda n, r, compute, wait: f"{n // 3},{n % 3},{r},{compute},{wait}"),
    "node and local rank": "iteration,node,local_rank,compute_ms,wait_ms\n"
    + rank_rows(lambda n, r, compute, wait: f"{n},n{9 + r // 2},{r % 2},{compute},{wait}"),
    "forward and backward": "iteration,rank,forward_ms,backward_ms,allreduce_ms,step_time_ms\n"
    + rank_rows(lambda n, r, compute, wait: f"{n},{r},300,{compute - 300},{wait},1500"),
    "a timestamp": "time,iteration,rank,compute_ms,wait_ms\n"
    + rank_rows(lambda n, r, compute, wait: f"{1_755_086_400 + 1.5 * n},{n},{r},{compute},{wait}"),
    "running totals": "iteration,rank,compute_ms,wait_ms,elapsed_s\n"
    + rank_rows(lambda n, r, compute, wait: f"{n},{r},{compute * (n + 1)},{wait * (n + 1)},{1.5 * (n + 1)}"),
    "names with units": "iteration,rank,name,value\n"
    + rank_rows(lambda n, r, compute, wait: f"{n},{r},compute_ms,{compute}\n{n},{r},wait_ms,{wait}"),
    "starts and ends": "iteration,rank,op,start_ms,end_ms\n"
    + rank_rows(lambda n, r, compute, wait: f"{n},{r},compute,0,{compute}\n{n},{r},wait,{compute},1500"),
}


@pytest.mark.parametrize("files", JOBS.values(), ids=JOBS)
def test_one_job_however_its_table_is_kept(files):
    run = one_run(files)
    summary = summarize(run)
    assert (summary.ranks, summary.iterations) == (4, 6)
    assert (summary.time_s, summary.compute_s) == pytest.approx((1.5, 1.075))
    assert [(found.kind, found.ranks) for found in diagnose(run).findings if found.ranks] == [("slow_gpu", (2,))]


def test_nodes_become_hosts_in_their_natural_order():
    assert one_run(JOBS["node and local rank"]).ranks["host"].to_list() == ["n9", "n9", "n10", "n10"]


def test_files_with_the_same_ranks_and_iterations_are_separate_runs():
    files = {f"{name}.csv": f"step,time_s\n1,{time}\n2,{time}\n" for name, time in (("a", 2), ("b", 3))}
    assert [summarize(run).time_s for run in read(files).runs] == [2, 3]


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("step_time_s", lambda n: 0.25),
        ("time", lambda n: 0.25 + (n % 3 - 1) / 100),
        ("time", lambda n: 100 + 2.5 * n),
        ("elapsed (ms)", lambda n: 2500 * n),
        ("timestamp", lambda n: 1_755_086_400_000 + 2500 * n),
        ("date", lambda n: f"2025-08-13 12:00:{2.5 * n:06.3f}"),
        ("date", lambda n: f"08/13/2025 12:00:{2.5 * n:06.3f}"),
        ("date", lambda n: f"8/13/2025 1:00:{2.5 * n:06.3f} PM"),
        ("date", lambda n: f'"Aug 13, 2025 12:00:{2.5 * n:06.3f}"'),
        ("timestamp", lambda n: f"{45_882.5 + 2.5 * n / 86_400:.10f}"),
        ("timestamp", lambda n: 45_882.5 + 2.5 * n),
        ("time", lambda n: f"12:00:{2.5 * n:04.1f}"),
        ("it/s", lambda n: 4),
    ],
)
def test_a_series_of_steps(header, cell):
    text = f"step,loss,{header}\n" + "".join(f"{10 * n},{9 / n},{cell(n)}\n" for n in range(1, 13))
    run = one_run(text)
    assert (summarize(run).time_s, run.iterations["covers"][-1]) == (pytest.approx(0.25), 10)


@pytest.mark.parametrize("format", ["%m/%d/%Y %H:%M:%S", "%d/%m/%Y %H:%M:%S"])
def test_midnight_settles_which_part_of_a_date_is_the_day(format):
    stamps = [datetime(2025, 3, 4, 23, 59, 30) + timedelta(seconds=5 * n) for n in range(12)]
    run = one_run("step,timestamp\n" + "".join(f"{n},{stamp:{format}}\n" for n, stamp in enumerate(stamps)))
    assert set(run.samples["value"]) == {5}


def test_a_clock_in_whole_seconds_gives_means_of_several_steps():
    run = one_run("step,elapsed_s\n" + "".join(f"{n},{int(0.4 * n)}\n" for n in range(400)))
    assert (summarize(run).time_s, "too coarse" in notes(run)) == (pytest.approx(0.4, rel=0.03), True)


def test_typed_columns_of_a_frame():
    start = datetime(2025, 8, 13)
    for column in ([start + timedelta(seconds=2 * n) for n in range(4)], [timedelta(seconds=2)] * 4):
        pl.DataFrame({"step": range(4), "at": column}).write_parquet(buffer := io.BytesIO())
        assert times(buffer.getvalue()) == [2]


def test_the_users_unit_and_a_table_of_losses():
    text = "step,loss,dt\n1,3.1,250\n2,2.9,250\n"
    with pytest.raises(AmbiguousColumns, match="time_unit=ms"):
        one_run(text)
    assert times(text, time="dt", time_unit="ms") == [0.25]
    with pytest.raises(InputError, match="not 'kg'"):
        times(text, time="dt", time_unit="kg")


def tensorboard(value):
    return "Wall time,Step,Value\n" + "".join(f"{1_755_000_000 + 20.125 * n},{10 * n},{value}\n" for n in range(1, 6))


@pytest.mark.parametrize(
    ("name", "value", "seconds"),
    [
        ("run-a-tag-iteration-time.csv", 1.5, 1.5),
        ("run-a-tag-throughput_batches_per_sec.csv", 0.8, 1.25),
        ("run-a-tag-lm loss.csv", 2.0, 2.0125),
        ("a.csv", 7.1, 2.0125),
        ("a.csv", 1990, 1.99),
    ],
)
def test_tensorboard_by_its_tag_or_its_wall_clock(name, value, seconds):
    assert times(tensorboard(value), name) == [pytest.approx(seconds)]


def test_wandb_history_with_rows_of_other_calls():
    rows = "".join(f"{2 * n},{10 * n},{30.5 * n},2.5,\n{2 * n + 1},{10 * n},{30.5 * n},,9\n" for n in range(1, 5))
    run = one_run("_step,train/global_step,_runtime,train/loss,eval/runtime\n" + rows)
    assert summarize(run).time_s == pytest.approx(3.05)


def panel(tag):
    headers = [f"{run} - {tag}{end}" for run in ("a", "b") for end in ("", "__MIN", "__MAX")]
    return ",".join(["Step", *headers]) + "\n1,2,2,2,,,\n2,2,2,2,3,3,3\n"


def test_a_wandb_panel_holds_several_runs():
    assert times(panel("iteration-time")) == [2, 3]
    assert times(panel("dt"), time="a - dt", time_unit="ms") == [0.002, 0.003]
    with pytest.raises(InputError, match=r"W&B export with no step time.*_runtime"):
        one_run(panel("train/loss"))


def test_the_limit_on_columns(monkeypatch):
    monkeypatch.setenv("RINGPROF_MAX_COLUMNS", "2")
    with pytest.raises(InputError, match="RINGPROF_MAX_COLUMNS"):
        one_run("gpus,time_s,x\n1,2,3\n")


def test_a_table_whose_rows_look_like_step_lines_is_a_table():
    run = one_run(
        "run,iteration,metric,value,unit\n" + "".join(f"training,{n}00,iteration_time,0.5,s\n" for n in range(9))
    )
    assert (run.format, run.samples.height) == ("table", 9)


def test_values_outside_any_iteration_are_kept_and_count_in_none():
    run = one_run(
        "iteration,rank,metric,value,unit\n,0,iteration_time,9,s\n,0,iteration_time,9,s\n1,0,iteration_time,2,s\n"
    )
    assert (run.samples.height, summarize(run).time_s) == (3, 2)
    assert "2 values have no iteration" in notes(run)


def steps(header, row):
    return f"{header}\n" + "".join(f"{row(n)}\n" for n in range(1, 13))


@pytest.mark.parametrize(
    "text",
    [
        steps("timestamp,step,time_s", lambda n: f"{1_700_000_000 + 5 * n},{10 * n},{5 + n % 2 / 100}"),
        steps("timestamp,step,step_time", lambda n: f"{1_700_000_000 + 5 * n},{10 * n},500"),
        steps("step,time", lambda n: f"{20 * n},{'23:59' if n < 6 else f'00:0{n // 12}'}:{n % 6}0"),
        steps("step,avg_step_time_ms,max_step_time_ms,eta_s", lambda n: f"{n},500,900,{900 - n}"),
        steps("step_time_ms", lambda n: "500"),
        "gpus,fwd_ms,bwd_ms\n8,150,350\n",
    ],
    ids=["an interval", "milliseconds", "past midnight", "a mean", "one column", "two passes"],
)
def test_half_a_second_a_step(text):
    assert summarize(one_run(text)).time_s == pytest.approx(0.5)


def test_a_time_that_may_cover_several_steps_is_a_warning():
    def warns(header, **options):
        run = one_run(steps(f"step,{header}", lambda n: f"{10 * n},{0.5 + n % 2}"), **options)
        return any(note.warning for note in run.notes)

    assert warns("time_s")
    assert not warns("step_time_s")
    assert not warns("time_s", columns={"time": "time_s"})


@pytest.mark.parametrize("header", ["eta (s)", "eval_runtime"])
def test_a_time_of_something_else_is_not_a_steps(header):
    [problem] = read(steps(f"step,loss,{header}", lambda n: f"{n},2.3,{90 - n}")).problems
    assert problem.columns == ("step", "loss", header)


def test_a_batch_column_gives_samples_a_second():
    run = one_run(steps("step,global_batch_size,time_ms", lambda n: f"{n},32,500"))
    assert summarize(run).samples_per_s == 64


def test_cells_that_contradict_their_header_are_refused():
    assert "names a rate, but its cells hold times" in str(read("gpus,tokens_per_s\n1,300 s\n2,580 s\n").problems)


def test_a_throughput_without_a_unit_says_what_it_is_taken_for():
    assert "samples a second are assumed" in notes(one_run("gpus,throughput\n8,212\n"))
    assert "assumed" not in notes(one_run("gpus,throughput (samples/s)\n8,212\n"))


@pytest.mark.parametrize(
    ("typed", "line"),
    [
        ("Our runs\n\n8 gpus: 2s\n\n16 gpus: 0s\n32 gpus: 1s\n", 5),
        ("8 gpus: 2s\n16 gpus: 0s\n32 gpus: 1s\n", 2),
        ("\n\ngpus, tokens/s\n8, 273,000\n16, 0\n32, 900,000\n", 5),
        ("gpus 8 16 32\ntime_s 2 0 1\n", None),
    ],
    ids=["under a title", "sentences", "spaced commas", "on its side"],
)
def test_a_note_on_what_was_typed_names_its_own_line_or_none(typed, line):
    assert [note.line for note in read(typed).runs[0].notes if "no usable time" in note.text] == [line]
