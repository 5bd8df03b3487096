"""Pieces -> runs: the files of one job are joined, and their ranks get numbers."""

import re
from dataclasses import replace
from typing import Any

import polars as pl

from ringprof_core.model.facts import Facts
from ringprof_core.model.metrics import FORWARD, INFERRED, Metric
from ringprof_core.model.run import Note, Run
from ringprof_core.model.tables import SAMPLES, SINCE_LAST_RECORD, conform, label_types
from ringprof_core.readers import same_job
from ringprof_core.readers.base import Part, make_run
from ringprof_core.readers.naming import gpus_in_name, run_name, seconds_of
from ringprof_core.readers.registry import READERS
from ringprof_core.readers.roles import infer_metrics, with_declared
from ringprof_core.readers.tables.pieces import Piece
from ringprof_core.text.units import listed


def tidy_runs(members: list[tuple[Part[Any], Piece]]) -> list[Run]:
    return [_run(job) for job in same_job.jobs_of([_described(*member) for member in members])]


def _described(part: Part[Any], piece: Piece) -> same_job.Piece[Piece]:
    steps, stamps = piece.iterations["iteration"], piece.iterations["timestamp"].drop_nulls()
    return same_job.Piece(
        part,
        piece,
        frozenset(_places(piece).drop_nulls("rank").rows()),
        (steps[0], steps[-1], steps[-1] - steps[-2] if len(steps) > 1 else 1) if len(steps) else None,
        (seconds_of(stamps[0]), seconds_of(stamps[-1])) if len(stamps) else None,
        {"run": piece.name or "", "gpus": piece.facts.gpus or gpus_in_name(part.source.name.rpartition("/")[2])},
    )


def _places(piece: Piece) -> pl.DataFrame:
    return conform(max(piece.samples, key=len), {"host": pl.String, "rank": pl.Int32}).unique()


def _run(job: same_job.Job[Piece]) -> Run:
    pieces, first = [member.content for attempt in job for member in attempt], job[0][0].content
    parts = same_job.parts_of(job)
    notes = list(dict.fromkeys(note for piece in pieces for note in piece.notes))
    frames: list[pl.DataFrame] = []
    for attempt in job:  # of a step that was done again, the last time counts
        again = min((member.steps[0] for member in attempt if member.steps), default=2**31 - 1)
        frames = [frame.filter(pl.col("iteration") < again) for frame in frames]
        frames += [frame for member in attempt for frame in member.content.samples]
    ranks = _global_ranks(pl.concat(map(_places, pieces)).unique(), notes)
    samples = _samples(frames, ranks)
    metrics = infer_metrics(samples.select("metric", "unit").unique().iter_rows())
    if first.is_wide:  # no export is wide, so a name that some framework also uses is not that framework's
        metrics |= {m.name: replace(m, origin="its column's header") for m in metrics.values() if m.origin == INFERRED}
    metrics |= {name: metric for name, metric in first.declared.items() if name in metrics}
    unplaced = [m.name for m in metrics.values() if (m.unit, m.role, m.quantity) == ("s", "other", None)]
    if unplaced and first.is_wide:
        text = f"Not counted as compute, communication or waiting: {listed(unplaced, 12)}."
        notes.append(Note(f"{text} Give a role under Metric roles, or with --role NAME=ROLE."))
    name = first.name or run_name([part.source for part in parts])
    name += f" {first.facts.gpus}gpu" if first.facts.gpus and not first.name and len(parts[0].content) > 1 else ""
    steps = pl.concat(piece.iterations for piece in pieces).unique("iteration", keep="last").sort("iteration")
    if not samples["rank"].count():  # a job's row stands for the steps since the last
        steps = steps.with_columns(covers=pl.coalesce("^covers$", SINCE_LAST_RECORD))
    steps = steps.filter(pl.col("iteration").is_in(samples["iteration"].unique().implode()))
    host = pl.col("host").str.replace(r"^(\d+)$", "node$1")
    ranks = ranks.select(host, rank="global").drop_nulls("rank").unique("rank")
    facts = _topology(samples, metrics, first.facts)
    metrics = with_declared(metrics, (one for reader in READERS.values() for one in reader.metrics))  # of an export
    return make_run(name, "table", facts, samples, parts, notes, metrics, iterations=steps, ranks=ranks)


def _global_ranks(places: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """A rank that appears on several nodes is a local one."""
    hosts = sorted(
        places["host"].drop_nulls().unique(), key=lambda host: re.sub(r"\d+", lambda n: n[0].zfill(12), host)
    )
    node = pl.col("host").replace_strict({host: n for n, host in enumerate(hosts)}, default=None, return_dtype=pl.Int64)
    if not places["rank"].count() and len(hosts) > 1:
        notes.append(Note("The table has nodes but no ranks, so each node is taken for one rank."))
        return places.with_columns(node.alias("global"))
    is_local = places.height > places["rank"].n_unique()
    return places.with_columns(
        (node * (pl.max("rank") + 1) + pl.col("rank") if is_local else pl.col("rank")).alias("global")
    )


def _samples(frames: list[pl.DataFrame], ranks: pl.DataFrame) -> pl.DataFrame:
    """Each frame's labels become Enums before the frames are put together, since a large table's text would not fit."""
    labels = label_types(frames)
    if not ranks["rank"].eq_missing(ranks["global"]).all():
        frames = [
            conform(frame, {**SAMPLES, "host": pl.String})
            .join(ranks, on=["host", "rank"], how="left", nulls_equal=True, maintain_order="left")
            .with_columns(rank="global")
            for frame in frames
        ]
    return pl.concat(conform(frame, {**SAMPLES, **labels}) for frame in frames)


def _topology(samples: pl.DataFrame, metrics: dict[str, Metric], facts: Facts) -> Facts:
    ranks, steps = (samples.select(pl.col(column).max().fill_null(-1) + 1).item() for column in ("rank", "step"))

    def ranks_that(direction: str) -> set[int]:
        names = [metric.name for metric in metrics.values() if metric.direction == direction]
        forward = pl.col("phase").is_in(FORWARD)
        return set(samples.filter(pl.col("metric").is_in(names), forward)["rank"].unique().drop_nulls())

    # In a pipeline's forward pass the first stage receives nothing and the last sends nothing.
    receivers, senders = ranks_that("recv"), ranks_that("send")
    width = min(receivers, default=0)
    if width and receivers == set(range(width, ranks)) and senders == set(range(ranks - width)):
        return facts.filling("who sends and who receives", topology="pipeline", stages=ranks // width)
    if steps and any(metric.channel in ("kv", "dkv") for metric in metrics.values()):
        facts = facts.at_least("the ranks and ring steps in the table, a lower bound", max(ranks, steps))
        return facts.filling("the KV transfers", topology="ring")
    if steps == ranks > 1:
        return facts.filling("as many steps as ranks", topology="ring")
    return facts
