import pytest

from ringprof_core import InputError, diagnose, scaling, summarize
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
