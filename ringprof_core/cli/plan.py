"""`ringprof plan`."""

from argparse import Namespace

import polars as pl

from ringprof_core.analysis.planning.launch import FRAMEWORKS, launch_text
from ringprof_core.analysis.planning.models import MODELS
from ringprof_core.analysis.planning.plans import Plan, for_people
from ringprof_core.analysis.planning.space import describe
from ringprof_core.analysis.planning.table import CLUSTER, LAYOUT, MODEL, STATED, WORK, Row
from ringprof_core.cli.arguments import Commands, add_command, positive
from ringprof_core.cli.output import say, say_records, warn
from ringprof_core.planner import plan as make_plan
from ringprof_core.planner import plan_candidates
from ringprof_core.text.units import seconds, signed_percent

_SHOWN = 10
_GROUPS = {"cluster": CLUSTER, "a typed shape": MODEL, "the work": WORK, "axes to fix": LAYOUT}


def register(commands: Commands) -> None:
    one = add_command(commands, "plan", plan, "which layout to run next, how fast it is, and whether it fits", "*")
    one.add_argument("--model", metavar="NAME", help=f"a config.json, or one of {', '.join(MODELS)}")
    one.add_argument("--measured", metavar="FILE.csv", help="runs to calibrate on, a row each")
    one.add_argument("--candidates", metavar="FILE.csv", help="the layouts to predict, in place of all")
    one.add_argument("--tokens", type=positive, metavar="N", help="a budget such as 2T, for GPU hours")
    one.add_argument("--top", type=positive, metavar="N", help=f"layouts to list (default {_SHOWN}; with --json, all)")
    for title, specs in _GROUPS.items():
        group = one.add_argument_group(title)
        for name, spec in specs.items():
            flags = [f"--{name.replace('_', '-')}", *["--gpu"] * (name == "gpu_model")]
            shape = "|".join(map(str, spec.choices)) or {bool: "true|false", str: "NAME"}.get(spec.kind, "N")
            group.add_argument(*flags, metavar=shape, help=spec.help or None)


def plan(arguments: Namespace) -> None:
    stated = {name: value for name in STATED if (value := getattr(arguments, name)) is not None}
    runs = []
    if arguments.sources:
        from ringprof_core.cli.training import read_training_runs  # slow to import, and a plan needs no log

        runs = read_training_runs(arguments)
    else:
        stated = {name.replace("-", "_"): value for name, value in arguments.set} | stated
    given = {"model": arguments.model, "measured": arguments.measured, "tokens": arguments.tokens, **stated}
    top = arguments.top and max(int(arguments.top), 1)
    if arguments.candidates:
        table, evidence = plan_candidates(arguments.candidates, runs, **given)
        if arguments.json:
            say(table.write_json())
        else:
            _say_layouts(table)
        notes = evidence.notes()
    else:
        result = make_plan(runs, **given)
        notes = result.notes()
        if arguments.json:
            say(result.table(top).write_json())  # tens of thousands of rows
            notes.insert(0, result.headline())
        else:
            _say_plan(result, top or _SHOWN)
    for note in notes:
        warn(note)


def _say_plan(result: Plan, top: int) -> None:
    say(f"{result.about()}\n{result.headline()}\n")
    _say_layouts(result.table(top))
    if (checks := result.checks()).height:
        say("\nYour runs, each predicted by a fit that left it out:")
        say_records([_check(row) for row in checks.head(top).to_dicts()])
    if result.best["fit"] == "no":
        return
    if (telling := result.next_runs()).height:
        say("\nThe runs that would teach the most:")
        say("\n".join(f"  {describe(row)}" for row in telling.to_dicts()))
    for framework in FRAMEWORKS:
        row = result.best_for(framework)
        say(f"\n{framework} ({describe(row)}):\n{launch_text(framework, row)}")


def _say_layouts(table: pl.DataFrame) -> None:
    say_records([for_people(row) for row in table.to_dicts()])


def _check(row: Row) -> Row:
    return {
        "run": row["name"],
        "layout": describe(row),
        "measured": seconds(row["time_s"]),
        "predicted": seconds(row["predicted_s"]),
        "error": signed_percent(row["predicted_s"] / row["time_s"] - 1),
    }
