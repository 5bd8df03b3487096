"""Real and independently simulated data against reference values. These skip without the sample data."""

import json

import polars as pl
import pytest

from ringprof_core import diagnose, load, scaling, summarize, what_if
from tests.logs import rows


def expected(samples, folder):
    return json.loads((samples / folder / "expected.json").read_text())


def test_real_fragments_and_their_pasted_pages(samples):
    compute, sends = (load(samples / f"ring/fragment_{name}.txt")[0] for name in ("compute", "send_amount"))
    assert (compute.samples.height, compute.samples["value"].median()) == (98, 0.06999)
    counts = sends.samples.group_by("metric", pl.col("value") / 2**20).len().rows()
    assert sorted(counts) == [("send_amount_dkv", 2560, 52), ("send_amount_kv", 1280, 48)]
    assert (summarize(sends).time_s, summarize(compute).sent_bytes) == (None, None)
    for run, name in ((compute, "compute"), (sends, "send_amount")):
        assert rows(load(samples / f"ring/pasted_{name}.txt")[0]) == rows(run)


def test_ring_logs(samples):
    for name, wanted in expected(samples, "ring").items():
        [run] = load(samples / "ring" / name)
        summary, findings = summarize(run), [found.to_dict() for found in diagnose(run).findings]
        assert (summary.gpus, summary.iterations) == (wanted["gpus"], wanted["iterations"])
        assert summary.time_s == pytest.approx(wanted["time_s"], rel=0.005), name
        assert [
            {key: found[key] for key in want} for found, want in zip(findings, wanted["findings"], strict=True)
        ] == wanted["findings"]
        assert abs(what_if(run).model_error or 0) < 0.02, name
        if "time_s_without_fault" in wanted:
            fixed = what_if(run, fix_ranks=findings[0]["ranks"], fix_links=(findings[0]["link"] or [])[:1])
            assert fixed.predicted_s == pytest.approx(wanted["time_s_without_fault"], rel=0.05), name


def test_framework_logs(samples, tmp_path):
    figures = {
        "median_s_per_iter": ("time_s", 1),
        "median_tokens_per_s": ("tokens_per_s", 1),
        "median_tokens_per_s_per_gpu": ("tokens_per_s_per_gpu", 1),
        "median_tflops_per_gpu": ("logged_tflops_per_gpu", 1),
        "median_mfu_pct": ("logged_mfu", 100),
    }
    for name, wanted in expected(samples, "logs")["files"].items():
        (nameless := tmp_path / "x").write_bytes((samples / "logs" / name).read_bytes())
        [run] = load(nameless)
        summary = summarize(run)
        assert (summary.format, summary.gpus, summary.iterations) == (
            wanted["format"],
            wanted["gpus"],
            wanted["timed_records"],
        )
        for key in figures.keys() & wanted.keys():
            assert getattr(summary, figures[key][0]) * figures[key][1] == pytest.approx(wanted[key], rel=0.005), (
                name,
                key,
            )
        for key, metric, factor in (("median_wall_s_per_iter", "wall_time", 1), ("median_forward_ms", "forward", 1000)):
            assert key not in wanted or run.samples.filter(metric=metric)["value"].median() * factor == pytest.approx(
                wanted[key], rel=0.005
            )
        assert run.facts.logged_peak_tflops == wanted.get("logged_peak_tflops")
        assert run.iterations["tokens"][0] == wanted.get("tokens_per_step", run.iterations["tokens"][0])
        if per_rank := wanted.get("per_rank"):
            medians = run.samples.filter(metric=per_rank["timer"]).group_by("rank").agg(pl.median("value") * 1000)
            assert {str(rank): ms for rank, ms in medians.rows()} == pytest.approx(per_rank["median_ms"], rel=0.005)
            assert [found.ranks for found in diagnose(run).findings] == [(per_rank["slowest_rank"],)]


def test_traces(samples):
    for case, entry in expected(samples, "traces")["cases"].items():
        [run] = load(samples / "traces" / case)
        for wanted in entry["ranks"]:
            own = run.samples.filter(rank=wanted["rank"] or 0)
            totals = summarize(run).per_rank.filter(rank=wanted["rank"] or 0).row(0, named=True)
            sums = dict(own.group_by("metric").agg(pl.sum("value")).rows())
            assert (run.facts.gpus, run.facts.gpu_model) == (wanted["world_size"] or 1, wanted["gpu_name"])
            assert run.iterations["iteration"].to_list() == wanted["step_ids"]
            for part in ("compute_s", "comm_s", "exposed_comm_s", "idle_s"):
                assert totals[part] == pytest.approx(wanted[part], abs=1e-6), (case, part)
            if wanted["span_s"] is None:
                assert sums["gloo_time"] == pytest.approx(wanted["gloo_union_s"], abs=1e-6)
                continue
            assert [sums["iteration_time"], sums["gpu_copy_time"]] == pytest.approx(
                [wanted["span_s"], wanted["memory_only_s"]], abs=1e-6
            )
            for metric, key in (("gpu_kernels", "gpu_events_by_launch_step"), ("cpu_step_time", "cpu_step_s")):
                by_step = own.filter(metric=metric).drop_nulls("iteration").select("iteration", "value").rows()
                assert {str(step): value for step, value in by_step} == pytest.approx(wanted[key], abs=1e-6)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("smon/AR.csv.gz", [("slow_gpu", (0,))]),
        ("smon/ST.csv.gz", [("stage_imbalance", (6, 7))]),
        ("traces/dlrm_8rank_v100", [("host_bound", ()), ("late_rank", (7,))]),
    ],
)
def test_production_stragglers(samples, source, named):
    assert [(found.kind, found.ranks) for found in diagnose(load(samples / source)[0]).findings] == named


def test_published_scaling(samples):
    [water] = scaling(load(samples / "tables/deepmd_water_se_e2_a.csv"))
    assert [round(point.speedup, 2) for point in water.points] == [1, 1.82, 3.29, 6.72]
    [gpt] = scaling(load(sorted(samples.glob("logs/megatron/gpt760m_*"))))
    assert [round(point.efficiency, 3) for point in gpt.points] == [1, 0.936, 0.784]


def test_the_llm_foundry_mfu_column(samples, cli):
    table = pl.read_csv(samples / "tables/llm_foundry_mpt.csv")
    flags = {
        "params": "n_params",
        "layers": "n_layers",
        "hidden": "d_model",
        "seq-len": "seq_len",
        "tokens-per-s": "tokens_per_s",
        "gpus": "gpus",
        "gpu": "gpu",
    }
    for row, run in zip(table.iter_rows(named=True), load(samples / "tables/llm_foundry_mpt.csv"), strict=True):
        arguments = [f"--{flag}={row[column]}" for flag, column in flags.items()] + ["--recompute"] * row[
            "activation_checkpointing"
        ]
        result, _ = cli("mfu", *arguments, "--precision", "fp8" if "fp8" in row["precision"] else "bf16", "--json")
        found = [100 * result["mfu"], 100 * result["hfu"], 100 * summarize(run).mfu]
        assert found == pytest.approx([row["mfu_pct"], row["hfu_pct"], row["mfu_pct"]], abs=0.05)
