"""Hugging Face's Trainer: what it prints, and `trainer_state.json`."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ringprof_core.model.run import Note, Run
from ringprof_core.readers.attempts import TIME, Attempt, NoSteps
from ringprof_core.readers.base import Options, Part
from ringprof_core.readers.extracts import numbered_lines, rows_with, whole
from ringprof_core.readers.log_runs import log_reader, log_runs
from ringprof_core.readers.naming import folder_of
from ringprof_core.readers.steps.choices import Choices, choices_of
from ringprof_core.readers.steps.clock import agree
from ringprof_core.readers.steps.counting import Loop, in_order
from ringprof_core.readers.steps.figures import Steps, attempts_of, steps_of
from ringprof_core.readers.steps.lines import Scan, scanned
from ringprof_core.readers.steps.logs import steps_in
from ringprof_core.readers.steps.statements import stated, stated_count
from ringprof_core.readers.steps.table import ATTEMPT, COVERS, LINE, STEP, Key, Table, known
from ringprof_core.readers.steps.timing import Timing
from ringprof_core.sources import File
from ringprof_core.sources.file import Lines

_MARKS = (
    r"""\{['"]loss['"]: ['"]?[\d.n].{0,600}['"]learning_rate['"]: .{0,2000}['"]epoch['"]: """,
    r"""train_runtime['"]?\s*[:=]\s*['"]?\d""",
    r'"log_history":\s*\[',
    r"\*\*\*\*\* Running training \*{5}[^{]{0,2000}Number of trainable",
)
_FIGURE = re.compile(
    r"""(?<![\w/])(train_runtime|train_s[a-z]+_per_second|(?:global_)?step|optimization steps|train_loss)"""
    r"""['"]?\s*[:=]\s*['"]?(\d{1,3}(?:,\d{3})+|\d{1,12}(?:\.\d+)?(?:e[-+]\d\d)?)(?=[^\d.:]|$)"""
)
_CLOSES = r"train_s[a-z]+_per_second|train_runtime['\"]?\s*=|optimization steps"
_ENTRY = r"""\{['"]loss['"]: ['"]?(?P<loss>[0-9.]+).*['"]epoch['"]: ['"]?(?P<epoch>[0-9.]+)"""
_CLOCK = Timing("train_runtime", "clock")
_RATE_ROUNDING = 0.0005  # the Trainer's rates have three decimals
_NO_TIMES = (
    "was written by Hugging Face's Trainer, and holds no training time: that comes only at the end of a run. "
    'Keep the progress bar (stderr, with disable_tqdm=False), load the event file of report_to="tensorboard", '
    "or set include_num_input_tokens_seen, with which recent versions log train_runtime in every entry."
)
#: The Trainer's last word on a run, by its own names. Its loss is summed since it resumed, and divided by all steps.
_Closing = dict[str, float]


@dataclass(frozen=True)
class _Closed(Attempt):
    runtime_s: float = 0  # as its closing line has it


def sniff(head: str) -> bool:
    return any(re.search(mark, head) for mark in _MARKS)


def read(file: File, options: Options) -> list[Attempt]:
    is_json = re.match(rb'\s*\{\s*"', head := file.head(2**16)) and (b'"log_history"' in head or len(head) < 4096)
    attempts, scan = (_read_state(file), Scan()) if is_json else _read_output(file, choices_of(options.columns))
    if not attempts:
        raise NoSteps(f"{file.name} {_NO_TIMES}", None if is_json else Attempt(facts=stated(scan.statements)))
    return attempts


def _figures(text: str) -> dict[str, float]:
    figures = {name: float(value.replace(",", "")) for name, value in _FIGURE.findall(text)}
    if clock := re.search(r"train_runtime\s*=\s*(\d{1,4}):(\d\d):(\d\d(?:\.\d+)?)", text):
        figures["train_runtime"] = 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])
    return figures


def _closes(figures: dict[str, float]) -> bool:
    return bool(figures.get("train_runtime")) and "train_steps_per_second" in figures


def _step_count(closing: _Closing, batch: int | None = None) -> float:
    """The most exact count that agrees with the rounded rate."""
    runtime_s = closing["train_runtime"]
    by_rate = closing["train_steps_per_second"] * runtime_s
    by_samples = closing.get("train_samples_per_second", 0) * runtime_s / batch if batch else 0
    said = closing.get("global_step") or closing.get("step") or closing.get("optimization steps", 0)
    exact = (count for count in (int(said), by_samples) if count)
    return next((count for count in exact if abs(count - by_rate) <= _RATE_ROUNDING * runtime_s + 1), by_rate)


def _read_state(file: File) -> list[Attempt]:
    """Entry by entry, so that a file that was cut off still gives what it has."""
    content = whole(file, file.chunks(), "a Trainer's state")
    entries = [_figures(entry) for entry in re.findall(r"\{[^{}]*\}", content.decode()) if "train_runtime" in entry]
    file.budget.spend("samples", 10 * len(entries), file.name)
    closing = next(filter(_closes, reversed(entries)), {})
    running = [entry for entry in entries if {"step", "train_runtime"} <= entry.keys() and not _closes(entry)]
    if len(running) < 2:
        return _one_training(None, closing, Scan())
    keys = {"step": Key("step", "global_step"), "train_runtime": Key("train_runtime", "clock", has_unit=True)}
    columns = {name: np.array([entry[name] for entry in running]) for name in keys}
    table = Table(keys, columns | {LINE: np.arange(1.0, len(running) + 1)})
    return _one_training(steps_of(Loop(table, "step"), _CLOCK), closing, Scan())


def _read_output(file: File, choices: Choices) -> tuple[list[Attempt], Scan]:
    """A script may train several times, and each closing line ends one."""
    closes, entries = list[tuple[int, str]](), list[pl.DataFrame]()

    def keep(batch: Lines) -> None:
        closes.extend(numbered_lines(file, batch, rows_with(_CLOSES, batch.text)))
        rows = rows_with("""\\{['"]loss""", batch.text)
        entries.append(pl.DataFrame({"line": rows + batch.first, "text": batch.text[rows]}))

    file.listeners.append(keep)
    output, closings, attempts = scanned(file, choices), _closings(closes), list[Attempt]()
    for start, closing in zip([0, *(each["line"] for each in closings)], [*closings, {}], strict=True):
        scan = output.between(start, closing.get("line", np.inf)) if closings else output
        has_entries = any({"loss", "learning_rate"} <= each.table.keys.keys() for each in scan.lines)
        if start and not closing and not has_entries:
            break
        if not (steps := _steps(scan, choices, file.name)) and closing:
            own = pl.concat(entries).filter(pl.col("line").is_between(start, closing["line"]))
            closing["share"] = _share_since_resuming(own["text"], closing.get("train_loss", 0))
        for attempt in _one_training(steps, closing, scan):
            before = attempts[-1].facts if attempts else attempt.facts
            facts = attempt.facts.filling("the log", gpus=before.gpus, gpu_model=before.gpu_model)
            attempts.append(replace(attempt, facts=facts))
    return attempts, output


def _closings(lines: list[tuple[int, str]]) -> list[_Closing]:
    """The same figures come again as `train metrics`, and perhaps from every node."""
    found: list[dict[str, float]] = []
    steps: dict[str, float] = {}
    for number, line in lines:
        figures = _figures(line)
        runtime = figures.get("train_runtime", 0)
        if "optimization steps" in figures:
            steps = figures
        elif runtime and not (found and abs(found[-1]["train_runtime"] - runtime) < 0.002 * runtime + 0.02):
            found.append(steps | figures | {"line": number})
            steps = {}
        elif found:
            found[-1] = figures | found[-1]
    return list(filter(_closes, found))


def _share_since_resuming(entries: pl.Series, closing_loss: float) -> float:
    """The entries of a resumed run begin late, and its closing loss is too small by the same share. Else 1."""
    figures = entries.str.extract_groups(_ENTRY).struct.unnest().cast(pl.Float64, strict=False).drop_nulls()
    losses, epochs = figures.to_numpy().T
    if len(epochs) < 3 or epochs[-1] <= epochs[0]:
        return 1
    share = float((epochs[-1] - epochs[0]) * len(epochs) / (len(epochs) - 1) / epochs[-1])
    return share if share < 0.9 and agree(closing_loss, share * losses.mean(), 1.1) else 1


def _steps(scan: Scan, choices: Choices, file: str) -> Steps | None:
    """An entry has no step number. Its rate is a mean since the start, so the rises of its tokens and time are used."""
    done = (drawn[LINE][drawn["count"] != drawn["total"]].min(initial=np.inf) for drawn in scan.drawings)
    began = min(done, default=np.inf)  # the last training's bar may be drawn once more
    drawings = [own for drawn in scan.drawings if len(own := drawn.rows(drawn[LINE] >= began))]
    others = [each for each in scan.lines if choices.meanings or "train_runtime" not in each.table.keys]
    steps = steps_in(Scan(others, drawings, scan.statements), choices, file, bar_wraps=False)
    entries = scan.uncounted(lambda table: {"train_runtime", "train_tokens_per_second"} <= table.keys.keys())
    if not entries or len(entries) < 2:
        return steps
    rates = steps_of(in_order(entries), _CLOCK)
    if steps:
        return steps.with_rates_of(rates)
    table = Table({}, {name: rates.table[name] for name in (LINE, STEP, ATTEMPT, "tokens_per_s")})
    text = "The entries do not count steps, so a step's time is unknown, and an iteration here is an entry."
    return Steps(table, [Note(f"{text} Keep the progress bar, or load trainer_state.json.", warning=True)])


def _one_training(steps: Steps | None, closing: _Closing, scan: Scan) -> list[Attempt]:
    if not closing:
        return attempts_of(steps, scan.statements) if steps else []
    runtime_s, steps_per_s = closing["train_runtime"], closing["train_steps_per_second"]
    total = next(iter(known(steps.table["total"])), 0) if steps else 0
    # Where the training's bar was not kept, that of some other loop may have been.
    is_other = total and abs(total - steps_per_s * runtime_s) > _RATE_ROUNDING * runtime_s + 1 + 0.01 * total
    if steps and (is_other or len(steps.table) <= 2) and not any(each.table.is_chosen for each in scan.lines):
        steps = None
    if not (steps and steps.usual):
        mean = _mean(closing, scan)
        steps, total = mean.with_rates_of(steps) if mean and steps else mean or steps, 0
    if not (attempts := attempts_of(steps, scan.statements) if steps else []):
        return []
    last = _Closed(**vars(attempts[-1]), runtime_s=round(runtime_s, 1))
    if (samples_per_s := closing.get("train_samples_per_second")) and (count := total or _step_count(closing)):
        batch = samples_per_s * runtime_s / count
        if batch * (_RATE_ROUNDING / samples_per_s + (_RATE_ROUNDING / steps_per_s if count % 1 else 0)) < 0.5:
            last = replace(last, facts=last.facts.filling("the Trainer's closing rates", batch=round(batch)))
    return [*attempts[:-1], last]


def _mean(closing: _Closing, scan: Scan) -> Steps | None:
    """The Trainer's own rates divide all the steps by the time of those since it resumed."""
    runtime_s, steps_per_s = closing["train_runtime"], closing["train_steps_per_second"]
    total = _step_count(closing, stated_count(scan.statements, "batch"))
    resumed = stated_count(scan.statements, "resumed") or round(total * (1 - closing.get("share", 1)))
    if not 0.5 < (done := total - resumed) < 2**31:
        return None
    rows = {
        LINE: [closing.get("line", 1)] * 2,
        STEP: [resumed, round(total)],
        COVERS: [np.nan, round(done)],
        TIME: [np.nan, runtime_s / done],
        "samples_per_s": [np.nan, closing.get("train_samples_per_second", 0) * done / total],
    }
    of_all = "all steps. If the run was resumed and this file does not show it, that is too low"
    steps = Steps(Table({}, {name: np.array(values, float) for name, values in rows.items()}), []).noting(
        "This holds only the Trainer's closing time, with start-up, evaluations and checkpoints, "
        f"over {f'the steps after {resumed:,}' if resumed else of_all}. "
        "For each step's time, keep the progress bar (stderr, disable_tqdm=False).",
        warning=True,
    )
    if total == steps_per_s * runtime_s and (doubt := _RATE_ROUNDING / steps_per_s) > 0.01:
        return steps.noting(f"train_steps_per_second has three decimals, so the time is uncertain by {doubt:.0%}.")
    return steps


def assemble(parts: list[Part[list[Attempt]]], options: Options) -> list[Run]:
    """An output folder tells one run's closing figures in several files. The fullest stands for them."""
    fullest: dict[object, Part[list[Attempt]]] = {}
    for part in sorted(parts, key=lambda part: (-sum(len(one.steps) for one in part.content), -part.source.size)):
        runtime = next((one.runtime_s for one in part.content[-1:] if isinstance(one, _Closed)), None)
        fullest.setdefault((folder_of(part.source), runtime) if runtime else part.source.sha256, part)
    kept = {id(part) for part in fullest.values()}
    return log_runs([part for part in parts if id(part) in kept], options)


ADVICE = "record a torch.profiler trace on every rank, with a TrainerCallback that calls profiler.step()"
READER = replace(log_reader("hf_trainer", sniff, read, ADVICE), assemble=assemble)
