"""GPUs and nodes that compute slower than their peers: always, from some iteration on, or now and then."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ringprof_core.analysis.diagnosis.episodes import CLEAR_EXCESS, LEAST_ITERATIONS
from ringprof_core.analysis.diagnosis.finding import (
    LEAST_SHARE,
    MOST_OF_A_KIND,
    Evidence,
    Fault,
    Outcome,
    by_iteration,
    excess,
    share_of_mean,
)
from ringprof_core.analysis.diagnosis.pauses import stalls
from ringprof_core.analysis.diagnosis.rank_slowdown import Culprit, Slowdown, rank_slowdown
from ringprof_core.analysis.diagnosis.shapes import USUALLY
from ringprof_core.analysis.diagnosis.slow_kernels import slow_kernels
from ringprof_core.analysis.jobs.changes import RemovePauses
from ringprof_core.analysis.jobs.choice import schedule_of, tables_of
from ringprof_core.analysis.jobs.coverage import how_to_log_more, is_one_gpu, missing_ranks
from ringprof_core.analysis.jobs.step_times import StepTimes
from ringprof_core.analysis.jobs.steps.peers import rank_table
from ringprof_core.analysis.jobs.tables import Fix
from ringprof_core.analysis.jobs.totals import by_rank
from ringprof_core.analysis.measure.iteration_times import mean_time_s, settled_times
from ringprof_core.analysis.stats import median, medians, ratio
from ringprof_core.model.run import Run, quantity_names
from ringprof_core.text.units import amount, count, listed, percent, rank_list, seconds, upper_first

_MILD = 1.1  # the slowest of many healthy GPUs can come near this pace
_LEAST_SHARE_IF_MILD = 0.025
_KEPT_PAUSE = 0.05  # of an iteration; shorter ones are part of being slow
_ONE_PHASE = 0.25  # the other phases are slow by less than this share of one phase's slowness
_LEAST_LEAD = 1.5 * CLEAR_EXCESS  # over the fastest rank, which lies below the median one


def check_slow_ranks(run: Run) -> Outcome:
    found = rank_slowdown(run)
    logged = 0 if found is None else int((~np.isnan(found.pace).all(axis=0)).sum())
    if found is None or logged < 2:
        has_other_signs = (quantity_names(run, "late") and run.ranks.height > 1) or quantity_names(run, "slowest")
        lack = f"Slow GPUs: the log has no compute times of several ranks. {how_to_log_more(run)}"
        return Outcome(not_checked=[] if has_other_signs or is_one_gpu(run) else [lack])
    if not found.culprits:
        return _no_culprit(run, found, logged)
    explained = {rank for slow in slow_kernels(run) or () if slow.explains_ranks for rank in slow.ranks}
    culprits = [one for one in found.culprits if not explained >= set(found.ranks[list(one.columns)].tolist())]
    faults = [_fault(run, found, culprit) for culprit in culprits[:MOST_OF_A_KIND]]
    if rest := culprits[MOST_OF_A_KIND:]:
        ranks = tuple(sorted(int(found.ranks[column]) for culprit in rest for column in culprit.columns))
        text = f"{upper_first(rank_list(ranks))} {'are' if ranks[1:] else 'is'} slow too, by less."
        evidence = Evidence("heatmap", found.parts[0].metric, ranks=ranks, across="iteration")
        faults.append(Fault("slow_gpu", text, tables_of(run).fix_compute(ranks), evidence, ranks))
    return Outcome(faults)


def _fault(run: Run, found: Slowdown, culprit: Culprit) -> Fault:
    ranks, episode = tuple(found.ranks[list(culprit.columns)].tolist()), culprit.episode
    parts, phase = _where_it_shows(found, culprit)
    own, usual = _own_and_usual(found, culprit, parts)
    kind, who, is_one = _who(run, ranks)
    title, where = f"{who} {'is' if is_one else 'are'} slow", f" in {phase}" if phase else ""
    who += f" ({rank_list(ranks)})" * (kind == "slow_node")
    words = f"slower than {'its' if is_one else 'their'} peers{where}{episode.phrase(found.iterations)}"
    of = f" of {parts[0].metric}" * any(part.metric != parts[0].metric for part in found.parts)
    text = f"{who} compute{'s' * is_one} {excess(own, usual, words, f'{of} an iteration')}."
    if episode.period(found.iterations):  # no GPU keeps time with the iterations
        kind = "periodic"
    if (loading := _extra_loading_s(run, found, culprit)) > (own - usual) / 2:
        kind, text = "input_bound", f"{text} Of that, {seconds(loading)} more go to loading batches."
    evidence = Evidence("heatmap", parts[0].metric, phase, None, episode.span(found.iterations), ranks, "iteration")
    undo = _undo(run, ranks, episode.numbers(found.iterations))
    least_share = _LEAST_SHARE_IF_MILD if episode.pace < _MILD else LEAST_SHARE
    own_title = title if kind == "slow_node" else None
    return Fault(kind, text, undo, evidence, ranks, title=own_title, least_share=least_share, if_free=text)


def _who(run: Run, ranks: tuple[int, ...]) -> tuple[str, str, bool]:
    """The kind of finding, the culprits' name, and whether that is one."""
    nodes = run.layout.by_node(ranks)
    if any(len(node) == 1 for node in nodes):
        return "slow_gpu", upper_first(rank_list(ranks)), len(ranks) == 1
    names = listed([run.layout.node_name(node[0]) for node in nodes], MOST_OF_A_KIND)
    return "slow_node", f"Node{'s' * (len(nodes) > 1)} {names}", len(nodes) == 1


def _undo(run: Run, ranks: tuple[int, ...], iterations: tuple[int, ...] | None) -> Fix:
    """With its peers' times a rank would lose its pauses too. Those have a cause of their own, so they are put back."""
    least_s, when = _KEPT_PAUSE * mean_time_s(run), set(iterations or ())
    own = (one.pause for one in stalls(run) if one.pause.rank in ranks and one.pause.seconds > least_s)
    back = RemovePauses(tuple(replace(one, seconds=-one.seconds) for one in own if not when or one.iteration in when))
    fix = tables_of(run).fix_compute(ranks, iterations)
    return (*fix, back) if back.pauses and not schedule_of(run).cannot(back) else fix


def _where_it_shows(found: Slowdown, culprit: Culprit) -> tuple[list[StepTimes], str | None]:
    """The parts of the metric that loses most, and the phase if no other is slow."""
    figures = {part: _own_and_usual(found, culprit, [part]) for part in found.parts}
    figures = {part: (own, usual) for part, (own, usual) in figures.items() if usual > 0}
    worst = max(figures, key=lambda part: figures[part][0] - figures[part][1])
    elsewhere = np.array([pair for part, pair in figures.items() if part.phase != worst.phase]).reshape(-1, 2)
    (own, usual), (other_own, other_usual) = figures[worst], elsewhere.sum(axis=0)
    if worst.phase and other_usual > 0.1 * usual and other_own / other_usual - 1 < _ONE_PHASE * (own / usual - 1):
        return [worst], worst.phase
    return [part for part in figures if part.metric == worst.metric], None


def _own_and_usual(found: Slowdown, culprit: Culprit, parts: Sequence[StepTimes]) -> tuple[float, float]:
    """Seconds an iteration while it is slow, and what healthy peers take for the same steps."""
    rows, columns, peers = culprit.episode.peak, list(culprit.columns), found.healthy_peers(culprit.columns[0])
    own = sum(np.nansum(part.seconds[..., columns][rows], axis=1) for part in parts)
    levels = (np.nan_to_num(medians(part.pace[:, peers], axis=1), nan=1)[:, None] for part in parts)
    usual = sum((part.work[:, columns] * level)[rows] for part, level in zip(parts, levels, strict=True))
    return median(own), median(usual)


def _extra_loading_s(run: Run, found: Slowdown, culprit: Culprit) -> float:
    """Some frameworks load the batch inside their forward timer, where a slow loader looks like a slow GPU."""
    if (table := rank_table(run, quantity_names(run, "input"))) is None:
        return 0
    loading = table.seconds[np.isin(table.iterations, found.iterations[culprit.episode.peak])]
    own = np.isin(table.ranks, found.ranks[list(culprit.columns)])
    return median(loading[:, own]) - median(loading[:, ~own])


def _no_culprit(run: Run, found: Slowdown, logged: int) -> Outcome:
    kinds, sizes = np.unique(found.groups, return_counts=True)
    if sizes.max() == 1:
        return Outcome(not_checked=["Slow GPUs: no two logged ranks do the same work."])
    levels = medians(found.pace, axis=0)
    usual = np.array([median(levels[found.groups == group]) for group in range(kinds.max() + 1)])[found.groups]
    apart = float(np.nan_to_num(np.fmax.reduce(np.abs(ratio(levels, usual) - 1))))
    if apart > np.expm1(CLEAR_EXCESS):
        doubt = f"Slow GPUs: ranks differ by up to {percent(apart)}, but no minority is slow. See the heatmap."
        return Outcome(not_checked=[doubt])
    within = f", compared within {len(kinds)} groups that do different work" if len(kinds) > 1 else ""
    alike = f"{count(logged, 'logged rank')} compute within {percent(apart)} of the median{within}"
    if missing := missing_ranks(run, logged):
        return Outcome(not_checked=[f"Slow GPUs: the {alike}, but {missing}."])
    if alone := int((sizes == 1).sum()):
        return Outcome(not_checked=[f"Slow GPUs: the {alike}, but no peer does the work of {count(alone, 'rank')}."])
    return Outcome(checked=[f"No slow GPU or node: the {alike}."])


def check_reported_straggler(run: Run) -> Outcome:
    """In a log that names only each record's slowest and fastest rank, as Megatron's StragglerDetector does."""
    if not (names := quantity_names(run, "slowest")):
        return Outcome()
    fastest = by_rank(run, quantity_names(run, "fastest"), "fastest").select("iteration", "fastest")
    records = by_rank(run, names).drop_nulls().join(fastest, on="iteration").join(settled_times(run), on="iteration")
    if not records.height or rank_slowdown(run):
        return Outcome()
    if "pp" in schedule_of(run).layout.degrees:
        return Outcome(not_checked=["Slow GPUs: the log's slowest and fastest rank may be on stages of unequal work."])
    leads = records.filter(pl.col("value") > (1 + _LEAST_LEAD) * pl.col("fastest")).sort("iteration")
    own = leads.filter(pl.col("rank") == pl.col("rank").mode().min())
    if own.height < max(LEAST_ITERATIONS, USUALLY * leads.height):
        return Outcome(checked=["No rank is clearly the slowest again and again in the log's straggler reports."])
    rank, slow, fast = int(own["rank"][0]), median(own["value"]), median(own["fastest"])
    lost = np.minimum((own["value"] - own["fastest"]).to_numpy(), own["time_s"].to_numpy())
    text = (
        f"Rank {rank} is the slowest in {own.height} of {count(records.height, 'straggler report')}, "
        f"{excess(slow, fast, 'behind the fastest')}.{_clock(run, rank)}"
    )
    cost = float(lost @ own["weight"].to_numpy() / records["weight"].sum())
    text += (
        f" That costs {share_of_mean(run, cost)}. The reports time only a part of the work, so the rest may cost more."
    )
    evidence = Evidence("heatmap", names[0], ranks=(rank,), across="iteration")
    by_record = dict.fromkeys(run.iterations["iteration"], 0.0) | by_iteration(own["iteration"].to_numpy(), lost)
    return Outcome([Fault("slow_gpu", text, cost, evidence, (rank,), lost=by_record)])


def _clock(run: Run, rank: int) -> str:
    lowest, highest = (by_rank(run, quantity_names(run, name)) for name in ("lowest_clock", "highest_clock"))
    own = lowest.filter(rank=rank)
    if not highest.height or own.height <= USUALLY * lowest.height:
        return ""
    unit = run.metrics[quantity_names(run, "lowest_clock")[0]].unit
    low, high = (amount(median(rows["value"]), unit) for rows in (own, highest))
    return f" Its clock is the lowest too: {low} against {high}."
