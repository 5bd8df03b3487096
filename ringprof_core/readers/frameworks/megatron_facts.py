"""What Megatron's start-up says of the job: its layout, its model and its batch."""

import math
import re

from ringprof_core.model.mesh import mesh_text
from ringprof_core.readers.frameworks.log import Start, find_number, to_number

WANTED = r"using world size|parameters| \.{3,} |padded vocab|micro-?batches to constant"
_FACTS = {
    "num_layers": "layers",
    "hidden_size": "hidden",
    "seq_length": "seq_len",
    "global_batch_size": "batch",
    "num_attention_heads": "heads",
    "kv_channels": "head_dim",
    "padded_vocab_size": "vocab",
    "pipeline_model_parallel_size": "stages",
    "world_size": "gpus",
    "micro_batch_size": "micro_batch",
    "swiglu": "gated",
    "sequence_parallel": "sequence_parallel",
    "tp_comm_overlap": "overlap",
}
START_UP = rf"using world size|\b(?:{'|'.join(_FACTS)}) \.{{3,}} "
_SIZES = {
    "data_parallel_size": r"data-parallel[ -]size:",
    "context_parallel_size": r"(?<!hierarchical )context-parallel size:",
    "ds_sequence_parallel_size": r"sequence-parallel size:",
    "tensor_model_parallel_size": r"(?:tensor-|and )model-parallel size:",
    "pipeline_model_parallel_size": r"pipeline-model-parallel size:",
}
_SHARD = r"number of parameters on \(tensor,[\w, ]* pipeline\) model parallel rank \(([\d, ]+)\): (\d{1,18})"
_SHARDING = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
_OTHER_SCHEDULE = re.compile(
    r"(?i)(?:enable_|use_)?(?:zero_bubble|dualpipev?)(?:_v_schedule)? True|\w*schedul\w+ dualpipe\w*"
)


class Settings(dict[str, str]):
    """The job's arguments, as it printed them."""

    def number(self, name: str) -> float | None:
        return to_number(self.get(name))

    def size(self, axis: str) -> int:
        return max(int(self.number(f"{axis}_parallel_size") or 1), 1)


def state(job: Start) -> Settings:
    settings = Settings(reversed(re.findall(r"(?m)(?:^|\s)(\w+) \.{3,} (\S+)", job.text)))  # the first stands
    world = job.word("(using world size:.*)") or ""
    settings |= {name: str(size) for name, words in _SIZES.items() if (size := find_number(f"{words}#", world))}
    job.state(gpus=find_number("using world size:#", world), micro_batches=job.number("batches to constant#"))
    job.state(**{fact: settings.get(name) for name, fact in _FACTS.items()})
    job.state(vocab=job.number("padded vocab.*new size:#"))
    _state_model(job, settings)
    granularity = settings.get("recompute_granularity", "").lower() or None
    job.state(
        precision="fp8" if settings.get("fp8", "None") != "None" else None,
        recompute="full" if settings.get("checkpoint_activations") == "True" else granularity,
        zero=_zero(settings),
        flash=_flash(settings),
    )
    _state_schedule(job, settings)
    if axes := _axes(settings, job.facts.gpus):
        job.state(mesh=mesh_text(axis for axis in axes if axis[1] > 1))
        if job.facts.batch and job.facts.micro_batch:
            job.state(micro_batches=job.facts.batch / (job.facts.micro_batch * dict(axes)["dp"]))
    return settings


def _state_model(job: Start, settings: Settings) -> None:
    if job.facts.vocab:
        job.state(tied_embeddings=settings.get("untie_embeddings_and_output_weights") != "True")
    if (experts := find_number(r"^\[?#", settings.get("num_experts", "")) or 1) > 1:
        active = job.number("Total number of active parameters in billions:#")
        job.state(experts=experts, active_params=active and active * 1e9, ffn=settings.get("moe_ffn_hidden_size"))
    else:  # a rank holds only some of the experts
        job.state(params=_sum_of_shards(job, settings))
    total = job.number("(?:Total number of parameters in billions:|and total parameters)#")
    by_attention = {"True": settings.get("num_query_groups"), "False": job.facts.heads}
    job.state(
        params=total and total * 1e9,
        ffn=settings.get("ffn_hidden_size"),
        kv_heads=by_attention.get(settings.get("group_query_attention", "")) or settings.get("num_key_value_heads"),
    )


def _flash(settings: Settings) -> bool | None:
    """Transformer Engine chooses a fused attention by itself, whatever the flag says."""
    flags = {value for name, value in settings.items() if name.startswith("use_flash_attn")}
    if "True" in flags:
        return True
    is_plain = settings.get("attention_backend", "").endswith(("unfused", "local"))
    return False if is_plain or (flags and settings.get("transformer_impl") != "transformer_engine") else None


def _zero(settings: Settings) -> int | None:
    """The DeepSpeed dialects print a `zero_stage` that they may not use, so DeepSpeed's own line states theirs."""
    if settings.get("use_torch_fsdp2") == "True":
        return 3
    if "True" in (settings.get("use_megatron_fsdp"), settings.get("use_custom_fsdp")):
        return _SHARDING.get(settings.get("data_parallel_sharding_strategy", ""))
    shards = settings.get("use_distributed_optimizer")
    return None if "zero_stage" in settings or shards is None else int(shards == "True")


def _state_schedule(job: Start, settings: Settings) -> None:
    """A pipeline runs 1F1B unless its ranks hold several chunks, or a fork's flag says otherwise."""
    if (stages := job.facts.stages or 1) == 1:
        return
    chunks = settings.number("virtual_pipeline_model_parallel_size")
    if not chunks and (layers := settings.number("num_layers_per_virtual_pipeline_stage")):
        chunks = job.facts.layers and job.facts.layers / stages / layers
    elif settings.get("virtual_pipeline_model_parallel_size") == "None":
        chunks = 1
    is_unpatched = settings.get("patch_zero_bubble") == "False"  # Primus enables it by default, to no effect
    if not is_unpatched and any(_OTHER_SCHEDULE.fullmatch(f"{name} {value}") for name, value in settings.items()):
        job.state(schedule="other")
    job.state(chunks=chunks, schedule=(chunks and ("interleaved" if chunks > 1 else "1f1b")) or None)


def _axes(settings: Settings, gpus: int | None) -> list[tuple[str, int]] | None:
    """Innermost first: TP, CP, DP and PP, unless --use-tp-pp-dp-mapping swaps the last two."""
    if not gpus or not settings.keys() & _SIZES.keys():
        return None
    tensor, stages = settings.size("tensor_model"), settings.size("pipeline_model")
    context, sequence = settings.size("context"), settings.size("ds_sequence")
    if settings.get("cp_comm_type") in ("a2a", "['a2a']"):
        context, sequence = 1, sequence * context
    data, left_over = divmod(gpus, tensor * context * sequence * stages)
    if left_over or (settings.number("data_parallel_size") or data) != data:
        return None
    outer = [("dp", data), ("pp", stages)]
    if settings.get("use_tp_pp_dp_mapping") == "True":
        outer.reverse()
    axes = [("tp", tensor), ("ulysses", sequence), ("ring", context), *outer]
    experts = ("ep", settings.size("expert_model"))
    # Since experts have a tensor size of their own, their groups follow it directly. Before, they followed CP.
    if "expert_tensor_parallel_size" not in settings:
        axes.insert(3, experts)
    elif (expert_tensor := settings.number("expert_tensor_parallel_size") or tensor) in (1, tensor):
        axes.insert(1 if expert_tensor == tensor else 0, experts)
    return axes


def _sum_of_shards(job: Start, settings: Settings) -> float | None:
    """Each model-parallel rank prints its own count, so all of them must be in the log."""
    shards = {place: int(count) for place, count in re.findall(_SHARD, job.text)}
    tensor, stages = settings.size("tensor_model"), settings.size("pipeline_model")
    between = {tuple(name.split(",")[1:-1]) for name in shards}  # the newest lines have a third index
    if not shards or len(shards) != math.prod((tensor, stages, len(between))):
        return None
    # The last stage holds a copy of a tied embedding.
    copy = (job.facts.vocab or 0) * (job.facts.hidden or 0) if job.facts.tied_embeddings and stages > 1 else 0
    return sum(shards.values()) - copy
