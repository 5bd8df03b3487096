"""`ringprof collectives`."""

from argparse import Namespace

from ringprof_core.analysis.jobs.bus import KIND, kind_name
from ringprof_core.analysis.measure.collectives import collective_records, collectives
from ringprof_core.analysis.views.collectives import benchmark_lines, collective_rows, slowest_route, what_is_missing
from ringprof_core.cli.arguments import Commands, add_command
from ringprof_core.cli.output import say, say_json, say_records, say_table, warn
from ringprof_core.cli.reading import read_runs
from ringprof_core.model.benchmark import bus_curve, is_benchmark, training_runs
from ringprof_core.model.run import Run
from ringprof_core.text.units import amount, number, upper_first


def register(commands: Commands) -> None:
    add_command(commands, "collectives", show_collectives, "what each axis's collectives cost: transfer or waiting")


def show_collectives(arguments: Namespace) -> None:
    runs = read_runs(arguments)
    jobs, benchmarks = training_runs(runs), [run for run in runs if is_benchmark(run)]
    if arguments.json:
        say_json([record for run in jobs for record in collective_records(run)])
    for run in jobs:
        if not arguments.json and collectives(run).height:
            _say_job(run, benchmarks)
        for line in what_is_missing(run):
            warn(f"{run.name}: {line}")
    for benchmark in () if jobs else benchmarks:
        if arguments.json:
            warn(f"{benchmark.name} is a network benchmark, with no iterations. Without --json, its curve is printed.")
        else:
            _say_curve(benchmark)


def _say_job(run: Run, benchmarks: list[Run]) -> None:
    say(f"{run.name}: an iteration, as a mean over ranks")
    say_records(collective_rows(run))
    for kind in collectives(run)[KIND].rows():
        if line := slowest_route(run, *kind):
            say(f"{upper_first(kind_name(*kind))}: {line}.")
    for line in benchmark_lines(run, benchmarks):
        say(line)


def _say_curve(benchmark: Run) -> None:
    say(f"{benchmark.name}:")
    rows = [
        (kind_name("unknown", name), amount(size, "B"), amount(time, "s"), number(bus))
        for name, size, time, bus in bus_curve(benchmark).rows()
    ]
    say_table(("collective", "bytes", "time", "bus GB/s"), rows)
