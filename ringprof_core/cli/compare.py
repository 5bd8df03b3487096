"""`ringprof compare`."""

from argparse import Namespace

import polars as pl

from ringprof_core.analysis.across.compare import Comparison, more_or_less, require_time
from ringprof_core.analysis.across.pairs import NO_VERDICT, Changes, Pair, compare_sets, timed
from ringprof_core.cli import arguments as flags
from ringprof_core.cli.arguments import Commands, add_command
from ringprof_core.cli.output import say, say_json, say_records, say_table, warn
from ringprof_core.cli.training import read_sides
from ringprof_core.errors import InputError
from ringprof_core.text.escaping import code_span, markdown
from ringprof_core.text.units import count, seconds, signed_percent, signed_seconds


def register(commands: Commands) -> None:
    one = add_command(commands, "compare", run_compare, "did the change help?", sources=None)
    one.add_argument("base", metavar="BASE", help=f"one run or several: {flags.SOURCE}")
    one.add_argument("new", metavar="NEW", help="the same; runs pair up by their configuration")
    one.add_argument(
        "--fail-over", type=flags.percent, metavar="PERCENT", help="exit 1 if any pair is more than this much slower"
    )
    one.add_argument("--markdown", action="store_true", help="print a comment for a pull request")


def run_compare(arguments: Namespace) -> int:
    base, new = read_sides(arguments, arguments.base, [arguments.new])
    changes = compare_sets(base, new)
    if not changes.pairs and not changes.failed:
        for side in (base, new):
            require_time((timed(side) or side)[0])
        raise InputError(" ".join([changes.headline(), *changes.unpaired_lines(), "Name the files of one run each."]))
    status, gate = _gate(changes, arguments.fail_over)
    if arguments.json:
        say_json(changes.to_dict())
        for line in (*changes.warning_lines(), *changes.unpaired_lines()):
            warn(line)
    elif arguments.markdown:
        say(_markdown(changes, gate))
    else:
        _say_changes(changes)
    for line in gate:
        warn(line)
    return status


def _gate(changes: Changes, limit: float | None) -> tuple[int, list[str]]:
    """The exit status, and a line on it. What cannot be judged has not passed."""
    if limit is None:
        return 0, []
    if changes.failed:
        return 1, [f"The gate at {limit:g}% failed: {changes.failed[0].name} did not finish."]
    results = [pair.result for pair in changes.pairs]
    if over := [result for result in results if result.verdict and result.change > limit / 100]:
        worst = max(over, key=lambda result: result.change)
        return 1, [f"The gate at {limit:g}% failed: {worst.new} takes {more_or_less(worst.change)} time."]
    if changes.unfinished:
        return 2, [f"The gate at {limit:g}% cannot be judged: {changes.unfinished[0].name} stopped before its end."]
    if changes.unjudged:
        lacks = f"{count(len(changes.unjudged), 'run')} of the baseline, such as {changes.unjudged[0].name}"
        way_out = "Rerun what is missing, or take it out of the baseline."
        return 2, [f"The gate at {limit:g}% cannot be judged: there is no verdict on {lacks}. {way_out}"]
    left_out = f" It leaves out {count(len(changes.unpaired_new), 'new run')} without a baseline."
    return 0, [f"The gate at {limit:g}% passed.{left_out * bool(changes.unpaired_new)}"]


def _say_changes(changes: Changes) -> None:
    say(changes.headline())
    if changes.pairs[1:]:
        say()
        say_records(changes.table().drop("warnings", strict=False))
        for line in changes.warning_lines():
            say(line)
    for line in changes.unpaired_lines():
        say(line)
    pair = changes.leading if changes.pairs else None
    if not pair or not (pair.result.notable_parts() or pair.result.operations or _findings(pair.result)):
        return
    say(f"\n{pair.result.new} against {pair.result.base}:")
    if parts := pair.result.notable_parts():
        say_table(("part", "change"), [(part, signed_seconds(change)) for part, change in parts])
    if pair.result.operations:
        say()
        say_records(pair.result.operations_table())
    for label, text in _findings(pair.result):
        say(f"{label}: {text}")


def _findings(result: Comparison) -> list[tuple[str, str]]:
    sides = {"Appeared": result.appeared, result.went_away_label: result.went_away}
    return [(label, found.text) for label, findings in sides.items() for found in findings]


def _markdown(changes: Changes, gate: list[str]) -> str:
    heading = f"{changes.verdict} ({signed_percent(changes.leading.result.change)})" if changes.verdict else NO_VERDICT
    heading = "failed" if changes.failed else heading
    blocks = [f"### ringprof: {heading}", markdown(" ".join([changes.headline(), *gate]))]
    blocks += [_markdown_table(changes.table())] if changes.pairs[1:] else []
    blocks += map(markdown, changes.unpaired_lines())
    blocks += _markdown_details(changes.leading) if changes.pairs and changes.leading.result.verdict else []
    return "\n\n".join(filter(None, blocks))


def _markdown_details(pair: Pair) -> list[str]:
    result = pair.result
    rows = [
        "| | time an iteration |",
        "|---|---:|",
        f"| baseline {_cell(code_span(result.base))} | {seconds(result.base_s)} |",
        *(f"| {_cell(markdown(part))} | {signed_seconds(change)} |" for part, change in result.notable_parts()),
        f"| new {_cell(code_span(result.new))} | {seconds(result.new_s)}{' (scaled)' * result.is_scaled} |",
    ]
    operations = _markdown_table(result.operations_table()) if result.operations else ""
    return ["\n".join(rows), operations, "\n".join(f"- {label}: {markdown(text)}" for label, text in _findings(result))]


def _markdown_table(table: pl.DataFrame) -> str:
    def line(cells: tuple[object, ...] | list[str]) -> str:
        return "| " + " | ".join("" if cell is None else _cell(markdown(str(cell))) for cell in cells) + " |"

    return "\n".join([line(table.columns), "|---" * table.width + "|", *map(line, table.rows())])


def _cell(text: str) -> str:
    return text.replace("|", "\\|")
