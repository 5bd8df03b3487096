"""Files -> runs: join the ranks of one job, and part the jobs of one file."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ringprof_core.model.run import Note, Run
from ringprof_core.model.tables import LABELS, SAMPLES
from ringprof_core.readers.base import Options, Part, is_unusable, make_run
from ringprof_core.readers.naming import Group, join_files, run_name
from ringprof_core.readers.ring.codes import Codes
from ringprof_core.readers.ring.content import LARGEST_VALUE, RingFile
from ringprof_core.readers.ring.jobs import split_jobs
from ringprof_core.readers.ring.keys import parse_keys
from ringprof_core.readers.ring.stated import job_facts, ring_metrics, stated_rings
from ringprof_core.readers.ring.tokens import NO_RANK

MOST_LISTED = 10  # iterations in a note
MOST_SET_ASIDE = 20  # values with a note of their own
_LAST_ITERATION = 2**31 - 1
_BLOCKS = {"iteration": pl.Int32(), "timestamp": pl.Datetime("us"), "closed": pl.Boolean(), "cut": pl.Boolean()}
_STATED = {"iteration": pl.Int32(), "rank": pl.Int32(), "name": pl.String(), "text": pl.String()}


@dataclass(frozen=True)
class _Member:
    part: Part[RingFile]
    key_rows: Codes  # for each of its keys, the row in the table of all files' keys


def assemble(parts: list[Part[RingFile]], options: Options) -> list[Run]:
    distinct, key_rows = _all_keys([part.content.keys for part in parts])
    keys = parse_keys(distinct, parts[0].source.name).with_columns(key=distinct)
    steps, groups = keys["step"].fill_null(-1).to_numpy(), []
    for part, rows in zip(parts, key_rows, strict=True):
        content = part.content
        highest = int(min(steps[rows].max(), LARGEST_VALUE))
        options.limits.check("step", highest, part.source.name, f"step {highest}")
        ranks = _ranks_of(content)
        is_whole = any(block.closed for block in content.blocks)
        world = next((fact.text for fact in content.facts if fact.name == "gpus"), None)
        # Under a causal mask, a rank may log only the steps that it computes: at most its own number.
        job = (highest if is_whole and highest != max(ranks, default=-1) else None, world)
        groups.append(Group(part.source, [_Member(part, rows)], ranks, job))
    return [run for members in join_files(groups) for run in _runs(members, keys)]


def _ranks_of(content: RingFile) -> set[int]:
    rank = content.rows.rank
    changes = np.flatnonzero(rank[1:] != rank[:-1])  # few, since a rank's keys lie together
    return {*rank[changes].tolist(), int(rank[-1])} - {NO_RANK}


def _all_keys(by_file: list[pl.Series]) -> tuple[pl.Series, list[Codes]]:
    """Every key once, and where each file's are among those. A rank's file has the keys of the one before."""
    kinds, kind_of_file = list[pl.Series](), []
    for keys in by_file:
        if not kinds or not keys.equals(kinds[-1]):
            kinds.append(keys)
        kind_of_file.append(len(kinds) - 1)
    distinct = pl.concat(kinds).unique().sort()
    as_rows = pl.Enum(distinct)
    rows = [keys.cast(as_rows).to_physical().to_numpy().astype(np.uint32) for keys in kinds]
    return distinct, [rows[kind] for kind in kind_of_file]


def _runs(members: list[_Member], keys: pl.DataFrame) -> list[Run]:
    values, blocks, stated = _aligned(members)
    parts = [member.part for member in members]
    sources, has_suspects = [part.source for part in parts], any(part.content.suspects is not None for part in parts)
    jobs = split_jobs(values, blocks, keys)
    is_only_run = len(jobs) == 1
    set_aside = [note for part in parts for note in _set_aside(part, keys)]
    runs = []
    for number, iterations in enumerate(jobs, start=1):
        within = pl.col("iteration").is_between(iterations["iteration"][0], iterations["iteration"][-1])
        own_values, own_facts = (values, stated) if is_only_run else (values.filter(within), stated.filter(within))
        samples, names = _samples(own_values, keys, has_suspects)
        if not samples.height:
            continue
        iterations = iterations.join(_tokens(own_facts), on="iteration", how="left")
        if not is_only_run and "iteration" not in own_facts["name"]:
            from_zero = pl.col("iteration") - iterations["iteration"][0]
            samples, iterations = samples.with_columns(from_zero), iterations.with_columns(from_zero)
        hosts = _last(own_facts, "host", "rank").select("rank", host="text")
        logged = samples["rank"].rle().struct.field("value").unique().drop_nulls()  # a rank's values lie together
        ranks = logged.to_frame("rank").join(hosts, on="rank", how="left")
        facts, notes = job_facts(own_facts, samples, iterations["partial"].all(), sources, is_only_run)
        rings, doubts = stated_rings(own_facts, ranks["rank"], facts.gpus or 0)
        if cut := iterations.filter("partial")["iteration"].to_list():
            notes.append(Note(f"Cut off or incomplete: iteration {', '.join(map(str, cut[:MOST_LISTED]))}."))
        name = run_name(sources) + ("" if is_only_run else f" #{number}")
        notes += doubts + set_aside
        tables = {"iterations": iterations, "ranks": ranks}
        runs.append(make_run(name, "ring", facts, samples, parts, notes, ring_metrics(names), rings, **tables))
    return runs


def _aligned(members: list[_Member]) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Values, blocks and facts of all files, under one numbering of iterations."""
    contents = [member.part.content for member in members]
    columns, blocks, facts = [], [], []
    for member, content, numbers in zip(members, contents, _iteration_numbers(contents), strict=True):
        rank, key, value = content.rows
        columns.append((numbers[content.iteration], rank, member.key_rows[key], value))
        number = numbers.tolist()
        facts += [(number[fact.iteration], *fact[1:]) for fact in content.facts]
        blocks += [
            (number[block.iteration], block.timestamp, block.closed, block.cut_at_start or block.cut_at_end)
            for block in content.blocks
        ]
    joined = columns[0] if len(columns) == 1 else map(np.concatenate, zip(*columns, strict=True))
    values = pl.DataFrame(dict(zip(("iteration", "rank", "key", "value"), joined, strict=True)))
    return values, pl.DataFrame(blocks, _BLOCKS, orient="row"), pl.DataFrame(facts, _STATED, orient="row")


def _iteration_numbers(contents: list[RingFile]) -> list[NDArray[np.int32]]:
    """The files' own numbers if all have them. Else they are counted, and a file without its start lost the first."""
    counts = [max(block.iteration for block in content.blocks) + 1 for content in contents]
    own = [_own_numbers(content, count) for content, count in zip(contents, counts, strict=True)]
    if all(own):
        return [np.array(numbers, np.int32) for numbers in own]
    most = max(counts)
    firsts = [(most - count) * content.blocks[0].cut_at_start for content, count in zip(contents, counts, strict=True)]
    return [np.arange(first, first + count, dtype=np.int32) for first, count in zip(firsts, counts, strict=True)]


def _own_numbers(content: RingFile, count: int) -> list[int]:
    """Empty unless every iteration has a number, and they rise."""
    stated = {fact.iteration: fact.text for fact in content.facts if fact.name == "iteration"}
    numbers = [int(text) for _, text in sorted(stated.items()) if text.isdecimal() and len(text) <= 10]
    if len(numbers) == count - 1 > 0 and content.blocks[-1].cut_at_end:
        numbers.append(numbers[-1] + 1)
    is_sound = len(numbers) == count and numbers == sorted(set(numbers)) and numbers[-1] <= _LAST_ITERATION
    return numbers if is_sound else []


def _tokens(stated: pl.DataFrame) -> pl.DataFrame:
    tokens = _last(stated, "tokens", "iteration").select("iteration", tokens=pl.col("text").cast(float, strict=False))
    return tokens.filter(pl.col("tokens").is_between(1, LARGEST_VALUE))


def _last(stated: pl.DataFrame, name: str, per: str) -> pl.DataFrame:
    return stated.filter(pl.col("name") == name).unique(per, keep="last")


def _samples(
    values: pl.DataFrame, keys: pl.DataFrame, has_suspects: bool
) -> tuple[pl.DataFrame, list[tuple[str, str]]]:
    if has_suspects:
        values = values.filter(~is_unusable(pl.lit(keys["unit"].gather(values["key"]))))
    used = keys[np.flatnonzero(np.bincount(values["key"].to_numpy()))]  # `unique` would sort them all
    labelled = keys.select(
        *(pl.col(name).cast(pl.Enum(used[name].drop_nulls().unique().sort()), strict=False) for name in LABELS),
        pl.col("step").cast(pl.Int32),
        "factor",
    )
    rank = pl.when(pl.col("rank") != NO_RANK).then("rank") if values["rank"].min() == NO_RANK else pl.col("rank")
    samples = values.hstack(labelled[values["key"]]).with_columns(rank, value=pl.col("value") * pl.col("factor"))
    return samples.select(list(SAMPLES)), used.select("metric", "unit").unique().rows()


def _set_aside(part: Part[RingFile], keys: pl.DataFrame) -> list[Note]:
    if part.content.suspects is None:
        return []
    bad = part.content.suspects.join(keys, on="key").filter(is_unusable(pl.col("unit"))).sort("line")
    notes = [
        Note(f"{key} is {value}, which cannot be right, and was set aside.", part.source.name, line)
        for line, key, value in bad.select("line", "key", "value").head(MOST_SET_ASIDE).iter_rows()
    ]
    more = Note(f"{bad.height - MOST_SET_ASIDE:,} more negative or non-finite values were set aside.", part.source.name)
    return [*notes, more] if bad.height > MOST_SET_ASIDE else notes
