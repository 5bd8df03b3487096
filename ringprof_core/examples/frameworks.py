"""Made-up console logs of three frameworks training one 7B model. They rank no real framework."""

from datetime import datetime, timedelta

import numpy as np

_PARAMS, _LAYERS, _HIDDEN, _SEQ_LEN, _BATCH = 6_738_415_616, 32, 4096, 4096, 512
_FLOPS = 6 * _PARAMS + 12 * _LAYERS * _HIDDEN * _SEQ_LEN
_TOKENS, _PEAK = _BATCH * _SEQ_LEN, 989.5e12


def logs() -> dict[str, bytes]:
    files = {}
    writers = (
        ("megatron", _megatron, 0.47, 0.03),
        ("torchtitan_fsdp", _torchtitan, 0.45, 0.06),
        ("composer", _composer, 0.42, 0.05),
    )
    for seed, (name, write, mfu, loss_a_doubling) in enumerate(writers):
        for doublings, gpus in enumerate((8, 16, 32, 64)):
            typical = _FLOPS * _TOKENS / (gpus * _PEAK * mfu * (1 - loss_a_doubling) ** doublings)
            times = typical * np.random.default_rng([seed, gpus]).normal(1, 0.006, 20)
            files[f"simulated/{name}_h100_{gpus}gpu.log"] = "\n".join([*write(gpus, times.tolist()), ""]).encode()
    return files


def _stamp(times: list[float], step: int) -> str:
    return f"{datetime(2025, 8, 13, 9) + timedelta(seconds=sum(times[:step])):%Y-%m-%d %H:%M:%S}"


def _megatron(gpus: int, times: list[float]) -> list[str]:
    shape = {"num_layers": _LAYERS, "hidden_size": _HIDDEN, "seq_length": _SEQ_LEN, "global_batch_size": _BATCH}
    halved = _FLOPS - 6 * _LAYERS * _HIDDEN * _SEQ_LEN  # Megatron counts a causal mask's half
    return [
        f"using world size: {gpus}, data-parallel size: {gpus}, pipeline-model-parallel size: 1",
        *(f"  {name} ........ {value}" for name, value in shape.items()),
        f" > number of parameters on (tensor, pipeline) model parallel rank (0, 0): {_PARAMS}",
        *(
            f" [{_stamp(times, step)}] iteration {step}/ 20 | elapsed time per iteration (ms): {time * 1000:.1f} | "
            f"throughput per GPU (TFLOP/s/GPU): {halved * _TOKENS / time / gpus / 1e12:.1f} | global batch "
            f"size: {_BATCH} |"
            for step, time in enumerate(times, start=1)
        ),
    ]


def _torchtitan(gpus: int, times: list[float]) -> list[str]:
    rates = [_TOKENS / time / gpus for time in times]
    return [
        f"[titan] Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard={gpus}, cp=1, tp=1",
        f"[titan] Building llama 7B with dim={_HIDDEN}, n_layers={_LAYERS}",
        f"[titan] Model llama 7B size: {_PARAMS:,} total parameters",
        f"[titan] Trainer is initialized with global batch size {_BATCH}, sequence length {_SEQ_LEN}",
        *(
            f"[titan] {_stamp(times, step)} - INFO - step: {step}  loss: 9.0  tps: {rate:,.0f}  "
            f"tflops: {rate * _FLOPS / 1e12:.2f}  mfu: {100 * rate * _FLOPS / _PEAK:.2f}%"
            for step, rate in enumerate(rates, start=1)
        ),
    ]


def _composer(gpus: int, times: list[float]) -> list[str]:
    lines = [f"max_seq_len: {_SEQ_LEN}", f"d_model: {_HIDDEN}", f"n_layers: {_LAYERS}", f"n_params={_PARAMS}"]
    lines += [
        f"global_train_batch_size: {_BATCH}",
        "composer_version: 0.32.1",
        "num_gpus_per_node: 8",
        f"num_nodes: {gpus // 8}",
    ]
    for step, time in enumerate(times, start=1):
        rate = _TOKENS / time
        figures = {"batches_per_sec": 1 / time, "tokens_per_sec": rate, "device/mfu": rate * _FLOPS / gpus / _PEAK}
        lines += [
            f"[batch={step}/20]:",
            *(f"\t Train throughput/{name}: {value:.4f}" for name, value in figures.items()),
        ]
    return lines
