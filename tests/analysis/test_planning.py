from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
import pytest

from ringprof_core.analysis.planning import calibration
from ringprof_core.analysis.planning.estimate import screened
from ringprof_core.analysis.planning.launch import launch_text
from ringprof_core.analysis.planning.memory import Footprint
from ringprof_core.analysis.planning.models import MODELS
from ringprof_core.analysis.planning.step_time import RATES
from ringprof_core.errors import InputError
from ringprof_core.planner import plan, plan_candidates

JOB = {"model": "llama-3-8b", "gpu_model": "H100", "gpus": 32, "seq_len": 4096, "batch": 128}
GPT3 = {"model": "gpt-3-175b", "gpu_model": "A100", "gpus": 64, "seq_len": 2048, "batch": 64, "tp": 8, "pp": 8}


def one(job=JOB, **layout):
    return plan_candidates([layout], **job | {name: layout[name] for name in job if name in layout})[0].row(
        0, named=True
    )


def test_the_well_known_shapes_have_their_published_sizes():
    published = [175, 6.74, 8.03, 70.6, 406, 14.8, 32.8, 30.5, 46.7]
    assert [shape.params / 1e9 for shape in MODELS.values()] == pytest.approx(published, rel=0.005)


@pytest.mark.parametrize(("zero", "state_bytes"), [(0, 18), (1, 6 + 12 / 32), (2, 2 + 16 / 32)])
def test_zero_shards_the_states(zero, state_bytes):
    parts = one(zero=zero)["memory_parts"]
    assert parts["weights"] + parts["gradients"] + parts["optimizer"] == pytest.approx(8.03e9 * state_bytes, rel=0.001)


@pytest.mark.parametrize(
    ("layout", "bytes_a_value"),
    [({}, 10 + 24 / 8 + 5 * 96 * 2048 / 12288 / 8), ({"sequence_parallel": True}, 34 / 8 + 5 * 96 * 2048 / 12288 / 8)],
)
def test_activations_agree_with_korthikanti(layout, bytes_a_value):
    """Their table 2, for the first stage. Theirs also counts two dropout masks."""
    found = one(GPT3, flash=False, **layout)["memory_parts"]["activations"]
    assert found == pytest.approx(2048 * 12288 * 96 * bytes_a_value, rel=0.08)


@pytest.mark.parametrize("chunks", [1, 3])
def test_the_bubble_follows_the_textbook(chunks):
    row = one(GPT3, batch=16, vocab=0, chunks=chunks, network_gbit_s=1e5)
    assert row["parts"]["pipeline"] / row["time_s"] == pytest.approx(7 / (16 * chunks + 7), abs=0.035)
    assert sum(row["parts"].values()) == pytest.approx(row["time_s"])


def test_a_ring_without_zigzag_loses_what_the_causal_mask_dictates():
    plain, zigzag = (one(seq_len=2**17, ring=8, zigzag=zigzag)["parts"]["attention"] for zigzag in (False, True))
    assert zigzag / plain == pytest.approx(8 / 15)


def test_only_an_axis_that_leaves_the_node_feels_the_network():
    def slowdown(part, **layout):
        return one(network_gbit_s=100, **layout)["parts"][part] / one(**layout)["parts"][part]

    assert slowdown("tp", tp=8) == 1
    assert slowdown("tp", tp=16) > 5
    assert slowdown("dp", tp=8) > 5


def test_the_search_finds_what_plain_loops_do():
    found = plan(**JOB | {"gpus": 24, "batch": 12}, ring=1, ulysses=1, chunks=1).ranked
    meshes = {
        (tp, pp, dp, micro)
        for tp, pp, dp, micro in product(range(1, 9), range(1, 25), range(1, 25), range(1, 13))
        if tp * pp * dp == 24 and 32 % tp == 0 and 12 % (dp * micro) == 0 and micro * 4096 <= 2**15
    }
    assert set(found.select("tp", "pp", "dp", "micro_batch").rows()) == meshes


def test_layouts_that_fit_come_first_by_time():
    result = plan(**JOB | {"model": "mixtral-8x7b", "gpus": 64}, tokens=1e12, chunks=1, ring=1)
    verdicts = result.ranked["fit"].rle().struct.field("value").to_list()
    assert verdicts == ["fits", "tight", "no"]
    assert result.ranked.filter(fit="fits")["time_s"].is_sorted()
    best = result.best
    assert best["gpu_hours"] == pytest.approx(1e12 / (128 * 4096) * best["time_s"] * 64 / 3600)
    assert best["low_s"] < best["time_s"] < best["high_s"]
    assert "experts" in best["unchecked"]


def test_the_ranking_says_of_each_layout_what_it_gets_alone():
    result = plan(**JOB | {"gpus": 16}, flash=False)
    assert result.ranked["recompute"].value_counts()["count"].to_list() == [result.ranked.height // 3] * 3
    alone = result.table()
    assert alone["fit"].to_list() == result.ranked["fit"].to_list()
    for name in ("time_s", "memory_bytes"):
        assert alone[name].to_numpy() == pytest.approx(result.ranked[name].to_numpy())
    assert result.ranked.filter(fit="no")["memory_bytes"].is_sorted()


def test_overlap_hides_tp_traffic_only_beside_sequence_parallelism():
    def gain(**layout):
        plain, overlapped = (one(tp=8, overlap=overlap, **layout) for overlap in (False, True))
        return plain["parts"]["tp"] / overlapped["parts"]["tp"], launch_text("Megatron-LM", overlapped)

    (with_it, arguments), (without, other_arguments) = gain(sequence_parallel=True), gain()
    assert with_it > 1.5 > without == 1
    assert "--tp-comm-overlap" in arguments
    assert "--tp-comm-overlap" not in other_arguments


def test_a_lone_sender_has_a_network_card_to_itself():
    """With four cards for eight GPUs, two rings side by side share one."""

    def ring_s(network_gbit_s, **layout):
        return one(seq_len=2**15, batch=1, network_gbit_s=network_gbit_s, **layout)["parts"]["ring"]

    assert ring_s(800, ring=32) == ring_s(1600, ring=32)
    assert ring_s(800, ring=16, ulysses=2) > 1.5 * ring_s(1600, ring=16, ulysses=2)


@pytest.mark.parametrize(
    ("layout", "figures"),
    [({"tp": 3, "gpus": 24}, "32 heads"), ({"ulysses": 16}, "8 key"), ({"micro_batch": 3}, "128"), ({"ep": 2}, "EP 2")],
)
def test_an_invalid_layout_has_its_reason(layout, figures):
    assert figures in one(**layout)["invalid"]
    with pytest.raises(InputError, match=figures):
        plan(**JOB | {"dp": None if "gpus" in layout else 32 // layout.get("ulysses", 1)} | layout)


def test_a_model_that_fits_nowhere_gets_the_smallest_cluster():
    job = JOB | {"model": "llama-3-70b", "gpus": 8}
    smallest = plan(**job).smallest_cluster
    assert plan(**job | {"gpus": smallest}).best["fit"] == "fits"
    assert plan(**job | {"gpus": smallest - 8}).best["fit"] != "fits"
    assert str(smallest) in plan(**job).headline()


@pytest.fixture(scope="module")
def planted():
    """Layouts, as measured on a machine with a slow link and slow products."""
    factors = np.log([{"link": 0.5, "matmul": 0.85}.get(name, 1) for name in RATES])
    layouts = plan(**JOB, ring=1, ulysses=1, chunks=1).ranked.filter(pl.col("fit") == "fits").sample(60, seed=0)
    machine = calibration.Machine(calibration.Machine().log_rates + factors)
    return screened(layouts, machine, Footprint()).drop("memory_bytes", "fit")


def misses(table, measured):
    return np.abs(plan_candidates(table, measured=measured)[0]["time_s"] / table["time_s"] - 1).to_numpy()


@pytest.mark.parametrize("odd", [1, 3, 0.4], ids=["clean", "one slow run", "one mistyped"])
def test_a_few_runs_teach_the_machine_and_one_odd_run_does_not_spoil_it(planted, odd):
    measured = planted[:5].with_columns(pl.col("time_s") * pl.Series([odd, 1, 1, 1, 1]))
    assert np.median(misses(planted[5:], None)) > 0.08
    without = np.median(misses(planted[5:], measured[1:]))
    assert without < 0.05
    assert np.median(misses(planted[5:], measured)) < without + 0.02


def test_a_lone_run_is_believed_however_slow(planted):
    slow = planted[:1].with_columns(pl.col("time_s") * 4)
    assert misses(slow, slow)[0] < 0.05


def test_a_run_is_left_out_of_its_own_check(planted):
    def checked(factor):
        measured = planted[:4].with_columns(pl.col("time_s") * pl.Series([factor, 1, 1, 1]))
        return plan(measured=measured).checks()["predicted_s"][0]

    assert checked(1.2) == checked(1.0)


def test_the_named_runs_narrow_the_range_more_than_the_top_three():
    def width(measured):
        table = plan(measured=measured, **JOB).table(400)
        return (table["high_s"] / table["low_s"]).mean()

    result = plan(**JOB)
    assert width(result.next_runs()) < width(result.table(3)) < width(None)


@pytest.mark.parametrize("truth", [Footprint(activations=1.6), Footprint(gradient_bytes=2, activations=0.8)])
def test_runs_that_ran_out_teach_the_margin(truth):
    layouts = plan(**JOB, ring=1, ulysses=1, chunks=1).ranked.filter(pl.col("memory_bytes").is_between(40e9, 130e9))
    real = screened(layouts.sample(280, seed=0), calibration.Machine(), replace(truth, fails_above=0.95))
    real = real.with_columns(out_of_memory=pl.col("fit") == "no")

    def wrong(measured):
        return (
            (plan_candidates(real[40:], measured=measured)[0]["fit"] == "fits") == real[40:]["out_of_memory"]
        ).mean()

    fits = plan_candidates(real[40:], measured=real[:40])[0]["fit"] == "fits"
    assert real[40:].filter(fits)["out_of_memory"].mean() < 0.05
    assert wrong(real[:40]) < wrong(None)


def test_launch_arguments_state_the_layout():
    job = {"model": "llama-3-405b", "gpu_model": "H100", "gpus": 1024, "seq_len": 8192, "batch": 64}
    row = one(job, tp=4, ring=2, ulysses=2, pp=4, chunks=2, zero=1, sequence_parallel=True)
    megatron = launch_text("Megatron-LM", row)
    assert "'Et*16|t*16|t*16|t*16|t*16|t*16|t*15|t*15L'" in megatron
    assert "--context-parallel-size 4 \\\n--cp-comm-type a2a+p2p" in megatron
    assert launch_text("torchtitan", row).startswith("#")
    titan = dict(
        line.split()[:2] for line in launch_text("torchtitan", row | {"ulysses": 1, "dp": 32}).split("\n")[:-1]
    )
    assert titan["--training.local_batch_size"] == "2"
    assert titan["--parallelism.pipeline_parallel_layers_per_stage"] == "16"
