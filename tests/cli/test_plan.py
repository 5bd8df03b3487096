import gzip
import json

import pytest

JOB = ["--gpu", "H100", "--gpus", "8", "--seq-len", "2k", "--batch", "16"]
HEADER = "gpu_model,gpus,layers,hidden,heads,seq_len,batch,tp,zero,time_s"
ROWS = [
    "A100 80GB,8,32,4096,32,2048,64,2,3,5.125",
    "A100 80GB,8,32,4096,32,2048,64,1,0,OOM",
    "H100 94GB,8,8,2048,16,2048,64,2,1,",
]
TABLE = "\n".join([HEADER, *ROWS])


def written(tmp_path, content, name="runs.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def test_a_config_and_a_typed_shape_give_the_same_plan(cli, tmp_path):
    config = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257}
    typed = ["--layers", 12, "--hidden", 768, "--heads", 12, "--vocab", 50257, "--tied", "true"]
    path = written(tmp_path, json.dumps(config), "config.json")
    assert cli("plan", "--model", path, *JOB, "--top", 5, "--json") == cli("plan", *typed, *JOB, "--top", 5, "--json")
    assert "--tensor-model-parallel-size" in cli("plan", *typed, *JOB)[0]


def test_candidates_keep_their_order_and_never_see_their_own_times(cli, tmp_path):
    rows, _ = cli("plan", "--candidates", written(tmp_path, TABLE), "--json")
    assert [(row["tp"], row["dp"], row["fit"]) for row in rows] == [(2, 4, "fits"), (1, 8, "no"), (2, 4, "fits")]
    assert all(sum(row["parts"].values()) == pytest.approx(row["time_s"]) for row in rows)
    assert rows[2]["gpu_memory"] > 90
    assert rows == cli("plan", "--candidates", written(tmp_path, TABLE.replace("5.125", "50")), "--json")[0]


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.encode("utf-16"),
        ("\n" + TABLE.replace("\n", "\r\n") + "\r\n,,\r\n").encode("utf-8-sig"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").upper(),
        "sep=;\nOur runs, in March\n\n" + TABLE.replace(",", ";"),
        f"```csv\n{TABLE}\n```",
        "".join(f"| {line.replace(',', ' | ')} |\n" for line in (HEADER, "---," * 9 + "---", *ROWS)),
        gzip.compress(TABLE.encode(), mtime=0),
    ],
    ids=range(8),
)
def test_a_table_as_people_save_it_calibrates_alike(cli, tmp_path, saved):
    clean = written(tmp_path, TABLE)
    rows, _ = cli("plan", "--candidates", clean, "--measured", written(tmp_path, saved, "saved.csv"), "--json")
    assert rows == cli("plan", "--candidates", clean, "--measured", clean, "--json")[0]
    assert rows[0]["time_s"] == pytest.approx(5.125, rel=0.03)


@pytest.mark.parametrize("table", ["tp\n1\n2\n", "tp,recompute\n1,\n2,\n", "tp,recompute\n1,none\n2,full\n"])
def test_candidates_may_state_only_what_differs(cli, tmp_path, table):
    rows, _ = cli("plan", "--model", "llama-3-8b", *JOB, "--candidates", written(tmp_path, table), "--json")
    assert [row["tp"] for row in rows] == [1, 2]


@pytest.mark.parametrize(
    "content",
    [
        "",
        HEADER,
        "a,b\n1,2",
        b"\x89PNG\r\n\x00\x00",
        TABLE.replace("H100 94GB", "TPU"),
        TABLE.replace("5.125", "-1"),
        TABLE + ",1,2",
    ],
    ids=range(7),
)
def test_a_bad_table_is_named(cli, tmp_path, content):
    assert "runs.csv" in cli("plan", "--measured", written(tmp_path, content), status=2)[1]


@pytest.mark.parametrize(
    "flags",
    [
        ["--gpus", "0"],
        ["--gpus", "1021"],
        ["--model", "nothing"],
        ["--gpu", "A100", "--precision", "fp8"],
        ["--kv-heads", "5"],
    ],
)
def test_impossible_input_gets_one_sentence(cli, flags):
    assert cli("plan", "--model", "llama-3-8b", *JOB, *flags, status=2)[1].count("\n") == 1


def scaling_table(tmp_path):
    rows = [f"H100,{gpus},24,2048,16,2048,{8 * gpus},{time}" for gpus, time in ((8, 0.8), (16, 0.81), (32, 0.82))]
    return written(tmp_path, "\n".join(["gpu,gpus,n_layers,d_model,n_heads,seq_len,global_batch,step_time_s", *rows]))


def test_loaded_runs_give_the_job_and_the_machine(cli, tmp_path):
    [best], _ = cli("plan", scaling_table(tmp_path), "--top", 1, "--json")
    assert (best["gpus"], best["layers"], best["batch"]) == (32, 24, 256)
    assert best["time_s"] == pytest.approx(0.82, rel=0.04)  # twice what an unaided plan says


def test_a_scaling_curve_continues(cli, tmp_path):
    from ringprof_core import load, scaling
    from ringprof_core.analysis.planning.forecast import continuations
    from ringprof_core.charts.scaling import scaling_charts

    runs = load(scaling_table(tmp_path))
    curves = scaling(runs)
    forecasts = continuations(curves, runs)
    [points] = forecasts.values()
    assert [point.gpus for point in points] == [64, 128, 256]
    assert all(0.8 < point.time_s < 0.9 and point.efficiency == pytest.approx(0.8 / point.time_s) for point in points)
    times = next(chart for chart in scaling_charts(curves, False, forecasts) if chart.name == "time")
    assert times.figure.data[-1].x == (32, 64, 128, 256)


def test_a_log_that_ran_out_of_memory_rules_its_layout_out(cli, tmp_path):
    stated = {
        "world_size": 8,
        "data_parallel_size": 8,
        "tensor_model_parallel_size": 1,
        "pipeline_model_parallel_size": 1,
        "num_layers": 24,
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "seq_length": 2048,
        "global_batch_size": 32,
        "micro_batch_size": 4,
        "recompute_granularity": None,
        "use_distributed_optimizer": True,
    }
    lines = [
        "using world size: 8, data-parallel size: 8, tensor-model-parallel size: 1, pipeline-model-parallel size: 1",
        "------------------------ arguments ------------------------",
        *(f"  {name} .................... {value}" for name, value in stated.items()),
        "-------------------- end of arguments ---------------------",
        "[rank3]: Traceback (most recent call last):",
        "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. "
        "GPU 3 has a total capacity of 39.39 GiB of which 1.10 GiB is free.",
    ]
    layout = ["--gpu", "A100 40GB", "--dp", 8, "--zero", 1, "--recompute", "none", "--json"]
    job = ["--layers", 24, "--hidden", 2048, "--heads", 16, "--gpus", 8, "--seq-len", 2048, "--batch", 32]

    def verdicts(*arguments):
        return {row["micro_batch"]: row["fit"] for row in cli("plan", *arguments, *layout)[0]}

    assert verdicts(*job)[4] == "fits"
    after = verdicts(written(tmp_path, "\n".join(lines) + "\n", "job.log"))
    assert (after[4], after[1]) == ("no", "fits")


SMALL_JOB = ("--model", "llama-3-8b", "--gpu", "H100", "--gpus", 16, "--seq-len", 4096, "--batch", 128)


@pytest.mark.parametrize(("table", "cause"), [("tp,time_s\n2,0.5\n", "peak"), ("tp,secs\n2,5\n", "time_s")])
def test_measurements_that_teach_nothing_or_the_impossible_are_refused(cli, tmp_path, table, cause):
    (path := tmp_path / "runs.csv").write_text(table)
    assert cause in cli("plan", *SMALL_JOB, "--measured", path, status=2)[1]


def test_a_layout_that_ran_out_does_not_fit_with_a_larger_micro_batch(cli, tmp_path):
    (measured := tmp_path / "runs.csv").write_text("tp,zero,sequence_parallel,micro_batch,oom\n8,1,true,2,true\n")
    (wanted := tmp_path / "next.csv").write_text("tp,zero,sequence_parallel,micro_batch\n8,1,true,1\n8,1,true,4\n")
    rows, _ = cli("plan", *SMALL_JOB, "--measured", measured, "--candidates", wanted, "--json")
    assert [row["fit"] for row in rows] == ["fits", "no"]
