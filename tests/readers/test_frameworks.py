import pytest

from ringprof_core import InputError, diagnose, scaling, summarize
from ringprof_core.analysis.stops.pauses import pause_times
from tests.logs import megatron, notes, one_run, read

ARGUMENTS = """using world size: 4, data-parallel size: 2, pipeline-model-parallel size: 2
------------------------ arguments ------------------------
  hidden_size_teacher ........ 7
  hidden_size ................ 1000
  num_layers ................. 10
  pipeline_model_parallel_size ... 2
  seq_length ................. 100
 > number of parameters on (tensor, pipeline) model parallel rank (0, 0): 600000000
 > number of parameters on (tensor, pipeline) model parallel rank (0, 1): 400000000
"""
TIMERS = ARGUMENTS + "".join(
    megatron([500.0], gpus=None, first=number)
    + "times across ranks (ms):\n  forward-backward:\n     rank  0: 480.00\n  forward-compute:\n"
    + "".join(f"     rank  {rank}: {time}.00\n" for rank, time in enumerate((100, 100, 200, 200)))
    + "(min, max) time across ranks (ms):\n    load-checkpoint ....: (9.00, 10.00)\n"
    for number in (1, 2)
)
DEEPMD = "".join(f"DEEPMD INFO    batch {n} training time 2.00 s, testing time 0.01 s\n" for n in (100, 200, 300, 500))
TITAN = """[rank0]:[titan] Building device mesh with parallelism: pp=1, dp_replicate=2, dp_shard=4, cp=1, tp=1, ep=4
[rank0]:[titan] CUDA capacity: NVIDIA B200 with 178GiB memory
[rank0]:[titan] Peak FLOPS used for computing MFU: 3.120e+14
[rank0]:[titan] Trainer is initialized with local batch size 2, global batch size 16, sequence length 1000
[rank0]:[titan] step:  1  loss: 9.1  tps: 1,000  tflops: 468.00  mfu: 150.00%
[rank1]:[titan] step:  1  loss: 9.1  tps: 1,111  tflops: 468.00  mfu: 150.00%
[rank0]:[titan] validate step:  1  loss: 9.1  tps: 7,354
"""


def test_megatron_shape_timers_and_stages():
    run = one_run({"h100.log": TIMERS})
    summary = summarize(run)
    assert (summary.time_s, summary.tokens_per_s) == (0.5, 51_200)
    assert summary.tflops_per_gpu == pytest.approx((6e9 + 12e6) * 51_200 / 4 / 1e12)
    assert summary.per_rank["compute_s"].to_list() == [0.2, 0.2, 0.4, 0.4]
    assert set(run.metrics) == {"iteration_time", "samples_per_s", "forward-backward", "forward-compute"}
    assert [(found.kind, found.ranks) for found in diagnose(run).findings] == [("stage_imbalance", (2, 3))]


@pytest.mark.parametrize("prefix", ["", "[rank3]:", "global rank 3: "])
def test_timers_by_rank_without_their_indent_or_behind_a_prefix(prefix):
    pasted = "".join(f"{prefix}{line.strip()}\n" for line in TIMERS.splitlines())
    assert one_run(pasted).samples.equals(one_run(TIMERS).samples)


def test_megatron_arguments_without_iterations_point_to_the_last_rank():
    with pytest.raises(InputError, match="last rank prints"):
        one_run(ARGUMENTS)
    run = one_run({"job/node0.log": ARGUMENTS, "job/node1.log": megatron([500], gpus=None)})
    assert (run.facts.gpus, run.facts.params, len(run.sources)) == (4, 1e9, 2)


def test_megatron_in_seconds():
    assert summarize(one_run(megatron([2.5]).replace("(ms)", "(s)"))).time_s == 2.5


def test_a_repeated_step_counts_once_and_a_restart_is_a_new_run():
    repeated = "".join(line * 2 for line in megatron([100, 101, 102]).splitlines(keepends=True))
    runs = read(repeated + megatron([50, 51], gpus=16, first=2)).runs
    assert [(run.facts.gpus, run.iterations.height) for run in runs] == [(8, 3), (16, 2)]


def test_deepmd_times_cover_the_batches_since_the_last_line_even_a_lost_one():
    assert one_run(DEEPMD).samples["value"].to_list() == [0.02] * 4
    resumed = one_run(DEEPMD.replace("batch ", "batch 9"))
    assert resumed.iterations["iteration"].to_list() == [9200, 9300, 9500]
    assert "9100 was left out" in notes(resumed)


def test_deepmd_that_fell_back_to_serial_used_one_gpu():
    run = one_run(
        {"water_8gpu.log": "DEEPMD WARNING Switch to serial execution due to lack of horovod module.\n" + DEEPMD}
    )
    assert run.facts.gpus == 1
    assert "each process trained alone" in " ".join(diagnose(run).not_checked)


def test_a_longer_step_in_weak_scaling_is_not_called_slower():
    [series] = scaling(read({"water_1gpu.log": DEEPMD, "water_8gpu.log": DEEPMD.replace("2.00", "2.50")}).runs)
    assert (series.mode, series.points[1].speedup) == ("weak", pytest.approx(6.4))
    assert "not slower" in series.notes[0]


def test_torchtitan_with_the_a100_peak_for_another_gpu():
    run = one_run(TITAN)
    summary = summarize(run)
    assert (summary.gpus, summary.time_s, summary.logged_mfu, summary.mfu) == (8, 2, 1.5, 468 / 2250)
    [found] = diagnose(run).findings
    assert found.kind == "wrong_mfu"
    assert "150%" in found.text


def test_composer_blocks_of_two_nodes_interleaved_and_an_evaluation():
    block = ["[epoch=2][batch=3/9]:", "\t Train time/batch: 11", "\t Train throughput/batches_per_sec: 4.0000"]
    lines = [f"{node}: {line}" for line in block for node in (0, 1)]
    run = one_run("\n".join([*lines, "0: [Eval batch=1/2] Eval on x:", "wandb: throughput/batches_per_sec 9", ""]))
    assert run.samples.select("iteration", "value").rows() == [(12, 0.25)]
    assert run.facts.gpus is None


def test_a_setting_that_composer_prints_with_every_batch_is_no_restart():
    block = "[batch={}/9]:\n Train trainer/device_train_microbatch_size: 32\n Train throughput/batches_per_sec: 4.0\n"
    assert one_run("".join(map(block.format, (1, 2, 3)))).iterations["attempt"].to_list() == [0, 0, 0]


def test_a_framework_that_restarts_often_without_its_arguments_keeps_its_step_numbers():
    log = "".join(megatron([100 + start] * 3, gpus=None, first=2 + start) for start in range(25))
    assert one_run(log).iterations["iteration"].to_list() == list(range(2, 29))


def arguments(gpus, **values):
    return f"using world size: {gpus}\n" + "".join(f"  {name} ........ {value}\n" for name, value in values.items())


SIZES = {"tensor_model_parallel_size": 2, "pipeline_model_parallel_size": 2}


@pytest.mark.parametrize(
    ("values", "groups"),
    [
        (SIZES, {"tp": (0, 1), "dp": (0, 2, 4, 6), "pp": (0, 8)}),
        (SIZES | {"use_tp_pp_dp_mapping": True}, {"tp": (0, 1), "pp": (0, 2), "dp": (0, 4, 8, 12)}),
        (SIZES | {"context_parallel_size": 2}, {"tp": (0, 1), "ring": (0, 2), "dp": (0, 4), "pp": (0, 8)}),
        (
            SIZES | {"expert_model_parallel_size": 4, "expert_tensor_parallel_size": 1},
            {"tp": (0, 1), "ep": (0, 1, 2, 3), "dp": (0, 2, 4, 6), "pp": (0, 8)},
        ),
        ({"tensor_model_parallel_size": 16}, {"tp": tuple(range(16))}),
    ],
)
def test_megatrons_rank_order(values, groups):
    run = one_run(arguments(16, **values) + megatron([500], gpus=None))
    assert {group.axis: group.ranks for group in run.layout.groups} == groups
    assert run.facts.topology != "data_parallel"


def test_megatrons_micro_batches_and_a_tied_embedding_on_two_stages():
    head = arguments(16, **SIZES, global_batch_size=64, micro_batch_size=2, hidden_size=10, padded_vocab_size=10)
    for rank in ("0, 0, 0", "1, 0, 0", "0, 0, 1", "1, 0, 1"):
        head += f" > number of parameters on (tensor, gtp_weight_remat, pipeline) model parallel rank ({rank}): 500\n"
    facts = one_run(head + megatron([500], gpus=None)).facts
    assert (facts.micro_batches, facts.params, facts.tied_embeddings) == (8, 1900, True)


def test_a_mixture_of_experts_has_an_mfu_only_with_its_active_parameters():
    log = arguments(8, num_experts=8, num_layers=1, hidden_size=10, seq_length=100) + megatron([500], gpus=None)
    log += "Total number of parameters in billions: 40.00\n"
    assert summarize(one_run(log)).tflops_per_gpu is None
    summary = summarize(one_run(log + "Total number of active parameters in billions: 10.00\n"))
    assert summary.tflops_per_gpu == pytest.approx((6e10 + 12_000) * 51_200 / 8 / 1e12)


def stamped(times):
    return "".join(
        f" [2026-08-22 10:00:00.123456] iteration {number}/ 99 | elapsed time per iteration (ms): {ms} |\n"
        for number, ms in times.items()
    )


@pytest.mark.parametrize(
    ("times", "covers"),
    [
        ({1: 20_000, 10: 5600, 20: 4000, 30: 4000}, [1, 10, 10, 10]),
        ({1: 20_000, 10: 4000, 20: 4000, 30: 4000}, [1, 9, 10, 10]),
        ({500: 4000, 510: 4000, 520: 4000}, [10, 10, 10]),
    ],
    ids=["core 0.16", "a fork that resets its clock", "an excerpt"],
)
def test_what_megatrons_second_record_covers(times, covers):
    assert one_run(stamped(times)).iterations["covers"].to_list() == covers


def test_megatrons_timers_are_declared_and_never_added_to_those_that_hold_them():
    timers = {"forward-backward": 480, "forward-compute": 200, "batch-generator": 90, "backward-compute": 220}
    timers["all-grads-sync"] = 30
    block = "".join(f"    {name} ....: ({ms - 10}.00, {ms}.00)\n" for name, ms in timers.items())
    run = one_run(megatron([500]) + "(min, max) time across ranks (ms):\n" + block)
    assert (summarize(run).compute_s, summarize(run).exposed_comm_s) == pytest.approx((0.42, 0.02))
    loading = run.metrics["batch-generator (max)"]
    assert (loading.role, loading.quantity, loading.phase) == ("other", "input", "fwd")


def test_megatrons_timers_without_iteration_lines():
    line = (
        "time (ms) | forward-compute: 600.00 | batch-generator: 90.00 | backward-compute: 700.00 | optimizer: 300.00\n"
    )
    run = one_run("time (ms) | model-and-optimizer-setup: 1500.00\n" + line * 3)
    assert (run.format, run.iterations.height, summarize(run).time_s) == ("megatron", 3, pytest.approx(1.6))


def test_the_straggler_detector_names_its_extremes():
    run = one_run(megatron([4000]) + "[2026-08-22 10:00:00] | MnRtt/Rnk: 1000.00ms/2 | MxRtt/Rnk: 1400.00ms/5\n")
    found = {run.metrics[name].quantity: (rank, s) for name, rank, s in run.samples["metric", "rank", "value"].rows()}
    assert (found["slowest"], found["fastest"]) == ((5, pytest.approx(1.4)), (2, 1))


def test_deepspeeds_timers_inside_a_megatron_log():
    timers = "[Rank 0] time (ms) | fwd: 100.00 | bwd: 250.00 | bwd_inner: 200.00 | bwd_allreduce: 50.00 | step: 9.00\n"
    summary = summarize(one_run("".join(timers + megatron([400], gpus=None, first=n) for n in (1, 2))))
    assert (summary.format, summary.time_s) == ("megatron", 0.4)
    assert (summary.compute_s, summary.exposed_comm_s) == pytest.approx((0.3, 0.05))


def titan_step(number, rate=1000, prefix="[titan]", minute=0):
    return f"{prefix} 2025-03-01 10:{minute + number:02d}:00,000 - INFO - step: {number}  loss: 9.1  tps: {rate}  \n"


def test_ranks_that_print_one_after_another_are_one_attempt_but_a_later_start_is_another():
    ranks = "".join(titan_step(number, rate) for rate in (1000, 1003) for number in (1, 2, 3))
    assert [run.iterations.height for run in read(ranks).runs] == [3]
    restart = "".join(titan_step(number, 1001, minute=30) for number in (2, 3))
    assert one_run(ranks + restart).iterations["attempt"].to_list() == [0, 1, 1]


def test_torchtitans_mesh_events_and_newest_lines():
    log = """[titan] Building device mesh with parallelism: pp=2, dp_replicate=2, dp_shard=2, cp=1, tp=2, ep=1
[titan] Using pipeline schedule 1F1B with 8 microbatches and 2 stages.
[titan] Converted Linear layers to MXFP8Linear
[titan] Trainer is initialized with 4000 tokens per DP rank, 16000 tokens per train step, maximum context length 2000
"""
    run = one_run(log + titan_step(1) + "[titan] Saving the checkpoint (or staging if async).\n" + titan_step(2))
    facts = run.facts
    assert (facts.mesh, facts.micro_batches, facts.seq_len, facts.precision) == ("tp=2,dp=4,pp=2", 8, 2000, "fp8")
    assert ([one[:2] for one in pause_times(run)], summarize(run).time_s) == ([(2, "checkpoint")], 1)


def test_the_gpu_count_in_a_rank_prefix():
    assert one_run("".join(titan_step(number, prefix="[rank-7/8]") for number in (1, 2))).facts.gpus == 8


def test_a_log_that_goes_on_in_the_next_file_is_one_run():
    files = {"job/part1.log": megatron([100, 101]), "job/part2.log": megatron([102, 103], first=3)}
    assert one_run(files).iterations["iteration"].to_list() == [1, 2, 3, 4]
    assert len(read(files | {"job/part2.log": megatron([102, 103], gpus=16, first=3)}).runs) == 2


SUMMARY = "DEEPMD INFO    computing device:     gpu:0\nDEEPMD INFO    Count of visible GPU: 1\n"


@pytest.mark.parametrize(
    ("name", "head", "gpus", "warns"),
    [
        ("a.log", SUMMARY + "DEEPMD INFO    Rank: 0/4\n", 4, False),
        ("a.log", "DEEPMD WARNING Switch to serial execution due to lack of horovod module.\n" + SUMMARY, 1, False),
        ("a_8gpu.log", SUMMARY, 1, True),
        ("a_8gpu.log", SUMMARY + "DEEPMD INFO    world size: 8\n", 8, False),
    ],
)
def test_how_many_processes_deepmd_had(name, head, gpus, warns):
    run = one_run({name: head + DEEPMD})
    assert (run.facts.gpus, any(note.warning for note in run.notes)) == (gpus, warns)


def test_deepmds_closing_wall_time_is_kept_only_if_no_line_was_lost():
    closing = "DEEPMD INFO    wall time: 24.000 s\n"
    whole = one_run(DEEPMD.replace("500", "400") + closing)
    assert whole.samples.filter(metric="run_wall_time")["value"].to_list() == [24]
    assert "run_wall_time" not in one_run(DEEPMD + closing).metrics


@pytest.mark.parametrize(
    ("values", "facts"),
    [
        ({"virtual_pipeline_model_parallel_size": 4}, {"chunks": 4, "schedule": "interleaved"}),
        ({"num_layers": 32, "num_layers_per_virtual_pipeline_stage": 8}, {"chunks": 2, "schedule": "interleaved"}),
        ({"virtual_pipeline_model_parallel_size": None}, {"chunks": 1, "schedule": "1f1b"}),
        ({"enable_zero_bubble": True, "virtual_pipeline_model_parallel_size": None}, {"schedule": "other"}),
        ({}, {"chunks": None, "schedule": None, "zero": None, "recompute": None, "kv_heads": None}),
        ({"use_distributed_optimizer": True, "recompute_granularity": None}, {"zero": 1, "recompute": "none"}),
        ({"use_distributed_optimizer": False, "recompute_granularity": "full"}, {"zero": 0, "recompute": "full"}),
        ({"num_attention_heads": 16, "num_query_groups": 1, "group_query_attention": False}, {"kv_heads": 16}),
        ({"num_query_groups": 8, "group_query_attention": True, "kv_channels": 128}, {"kv_heads": 8, "head_dim": 128}),
        (
            {"swiglu": True, "ffn_hidden_size": 300, "micro_batch_size": 2},
            {"gated": True, "ffn": 300, "micro_batch": 2},
        ),
        ({"use_flash_attn": False, "use_flash_attn_v2": True}, {"flash": True}),
        ({"use_flash_attn": False}, {"flash": False}),
        ({"tp_comm_overlap": True}, {"overlap": True}),
        ({"use_flash_attn": False, "transformer_impl": "transformer_engine"}, {"flash": None}),
        ({"num_experts": 8, "ffn_hidden_size": 300, "moe_ffn_hidden_size": 70}, {"ffn": 70}),
    ],
)
def test_megatrons_set_up(values, facts):
    run = one_run(arguments(16, **SIZES, **values) + megatron([500], gpus=None))
    assert {name: getattr(run.facts, name) for name in facts} == facts


def test_torchtitans_set_up():
    log = """[titan] Building device mesh with parallelism: pp=2, dp_replicate=1, dp_shard=2, cp=1, tp=1
[titan] Building llama3 with ModelArgs(dim=1024, n_layers=4, n_heads=16, n_kv_heads=8, head_dim=128)
[titan] CUDA capacity: NVIDIA H100 80GB HBM3 with 79.11GiB memory
[titan] Applied selective activation checkpointing to the model
[titan] Applied FSDP to the model
[titan] Using pipeline schedule Interleaved1F1B with 8 microbatches and 4 stages.
"""
    facts = {"hidden": 1024, "heads": 16, "kv_heads": 8, "head_dim": 128, "gpu_memory": 79.11, "zero": 3}
    facts |= {"recompute": "selective", "schedule": "interleaved", "chunks": 2}
    assert facts.items() <= one_run(log + titan_step(1) + titan_step(2)).facts.known().items()


def test_megatron_lines_without_times_are_refused_for_that():
    with pytest.raises(InputError, match="times are missing"):
        one_run(megatron(["nan"] * 3))


def test_older_deepspeed_timers_are_not_megatrons():
    timers = "forward: 400.00 | backward: 1000.00 | backward_inner: 930.00 | backward_allreduce: 70.00 | step: 12600.00"
    run = one_run(f"[Rank 0] rank=0 time (ms) | {timers}\n" * 3)
    assert (run.format, summarize(run).time_s) == ("deepspeed", 14)
    assert [metric.phase for metric in run.metrics.values() if metric.quantity == "timer"] == ["optimizer"]


def test_deepspeeds_running_mean_gives_each_intervals_time():
    """Steps of 8 samples take 1 s, and from step 21 on 2 s. The mean leaves out the first two."""
    means = {10: 8 * 8 / 8, 20: 8 * 18 / 18, 30: 8 * 28 / 38, 40: 8 * 38 / 58}
    run = one_run("train_batch_size ..... 8\n" + "".join(f"0/{n}, SamplesPerSec={mean}\n" for n, mean in means.items()))
    assert run.samples.filter(metric="iteration_time")["value"].to_list() == pytest.approx([1, 1, 2, 2])


MESH = "[titan] Building device mesh with parallelism: dp_shard={}\n"
TITAN_MEMORY = "[rank1]:[titan] step: 1  loss: 9.1  memory: 27.50GiB(69.29%)  tps: 3,066  \n"


@pytest.mark.parametrize(
    ("log", "memory"),
    [
        (MESH.format(8) + TITAN_MEMORY, {("peak_reserved", 1): 27.5 * 2**30}),
        (MESH.format(16) + TITAN_MEMORY, {("peak_reserved", None): 27.5 * 2**30}),
        (
            megatron([500]) + "[Rank 4] (after 1 iterations) memory (MB) | allocated: 1.0 | max allocated: 2.0 | "
            "reserved: 3.0 | max reserved: 4.0\n",
            {("allocated", 4): 2**20, ("peak_allocated", 4): 2**21, ("reserved", 4): 3 * 2**20}
            | {("peak_reserved", 4): 2**22},
        ),
        (
            "global_step=10, RunningAvgSamplesPerSec=6.5, CurrSamplesPerSec=6.4, MemAllocated=5.5GB, "
            "MaxMemAllocated=8.0GB\n",
            {("allocated", 0): 5.5 * 2**30, ("peak_allocated", 0): 2**33},
        ),
        (
            "[batch=3/9]:\n\t Train memory/current_allocated_mem: 2.5000\n\t Train memory/peak_reserved_mem: 7.0000\n"
            "\t Train memory/peak_active_mem: 6.0000\n\t Train throughput/batches_per_sec: 4.0000\n",
            {("allocated", None): 2.5e9, ("peak_reserved", None): 7e9},
        ),
    ],
    ids=["torchtitan", "torchtitan's local rank", "megatron", "deepspeed", "composer"],
)
def test_memory_by_kind_and_rank(log, memory):
    run = one_run(log)
    sizes = run.samples.filter(unit="B")["metric", "rank", "value"].rows()
    assert {(run.metrics[name].quantity, rank): size for name, rank, size in sizes} == memory
    assert not run.ranks.height
