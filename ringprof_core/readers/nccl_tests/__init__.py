"""The output of nccl-tests and rccl-tests: a table of message sizes for each collective. See `model/benchmark.py`."""

import re
from dataclasses import dataclass, field, replace
from statistics import median

import polars as pl

from ringprof_core.errors import InputError
from ringprof_core.model.facts import Facts
from ringprof_core.model.hardware import find_gpu
from ringprof_core.model.metrics import Metric
from ringprof_core.model.run import Note, Run
from ringprof_core.readers.attempts import figures_of, samples_of
from ringprof_core.readers.base import Options, Part, Reader, make_run
from ringprof_core.readers.extracts import picked
from ringprof_core.readers.naming import run_name
from ringprof_core.sources import File

_PROGRAMS = {"all_reduce": "all_reduce", "all_gather": "all_gather", "reduce_scatter": "reduce_scatter"}
_PROGRAMS |= {"alltoall": "all_to_all", "alltoallv": "all_to_all", "sendrecv": "send_recv", "hypercube": "hypercube"}
_PROGRAMS |= {name: name for name in ("broadcast", "reduce", "gather", "scatter")}
_PROGRAM = re.compile(rf"(?<![a-z_])({'|'.join(_PROGRAMS)})_perf")
_HEADER = re.compile(r"size\s+count\s+type\b.*\balgbw\s+busbw")
_RANK = re.compile(r"#\s+Rank\s+(\d{1,7}) (?:Group\s+(\d+) )?Pid\s+\d+ on\s+(\S+) device\s+\d+ \[[^\]]*\] ?(.*)")
_FIGURE = r"\d{1,12}(?:\.\d+)?(?:e[-+]?\d\d)?"
_RESULT = rf"\s+({_FIGURE})\s+(\d{{1,7}}\.\d+)\s+(\d{{1,7}}\.\d+)\s+(\S+)"  # time, algbw, busbw, wrong
_MESSAGE = (  # size, count, type, and perhaps the reduction and the root
    r"(?:^|[\s:])(\d{1,15})\s+\d{1,15}\s+(?:u?int\d+|b?float\d*|half|double|f(?:p)?8\w*)"
    r"(?:\s+(sum|prod|m[a-z]+|avg|none))?(?:\s+(-?\d{1,7}))?"
)
_ROW = re.compile(rf"{_MESSAGE}{_RESULT}(?:{_RESULT})?")
_ROW_WITH_SPREAD = re.compile(rf"{_MESSAGE}{_RESULT}(?:(?:\s+\S+){{4}}{_RESULT})?")  # i_min, i_max, i_p99, i_cv%
_MPI_TAG = re.compile(r"\[\d+,\d+\]<std\w+>:")
_WANTED = rf"_perf|nThread|#\s+Rank|algbw|{_MESSAGE}|\d\s+\d+\.\d\d\s+\d+\.\d\d\s"


def _metrics_of(collective: str) -> tuple[Metric, Metric, Metric]:
    return (
        Metric(f"{collective} message size", "B", quantity="message_size", collective=collective),
        Metric(f"{collective} message time", "s", quantity="message_time", collective=collective),
        Metric(f"{collective} bus bandwidth", "GB/s", quantity="bus_bandwidth", collective=collective),
    )


METRICS = tuple(metric for name in dict.fromkeys((*_PROGRAMS.values(), "unknown")) for metric in _metrics_of(name))


@dataclass(frozen=True)
class Row:
    size: int
    time_s: float
    algorithm_gb_per_s: float
    bus_gb_per_s: float
    reduces: bool
    has_root: bool
    checks_in_place: bool


@dataclass
class Test:
    collective: str | None = None
    hosts: dict[int, str] = field(default_factory=dict)
    gpu_model: str | None = None
    groups: set[str] = field(default_factory=set)
    rows: list[Row] = field(default_factory=list)


def sniff(head: str) -> bool:
    return "busbw" in head and _HEADER.search(head) is not None


def read(file: File, options: Options) -> list[Test]:
    tests, begun, layout = [Test()], "", _ROW
    for number, tagged in picked(file, _WANTED)[0].rows():
        # A row is written in three pieces, so a launcher's tags and NCCL's debug lines fall between them.
        line = _MPI_TAG.sub(" ", tagged)
        row = layout.search(line) or (layout.search(f"{begun} {line}") if begun else None)
        if not row and (message := re.search(_MESSAGE, line)):
            begun = message[0]
        elif row:
            begun = ""
            tests[-1].rows.append(_row(row))
            if any(wrong and wrong.isdecimal() and wrong.strip("0") for wrong in (row[7], row[11])):
                text = "nccl-tests found wrong values in this result."
                file.notes.append(Note(text, file.name, number, warning=True))
            continue
        program, rank = _PROGRAM.search(line), _RANK.search(line)
        if "concluded" in line or not (program or rank or "nThread" in line or _HEADER.search(line)):
            continue
        if _HEADER.search(line):
            layout = _ROW_WITH_SPREAD if "i_min" in line else _ROW
        if tests[-1].rows:
            tests.append(Test())
        if program:
            tests[-1].collective = _PROGRAMS[program[1]]
        elif rank:
            file.limits.check("rank", int(rank[1]), file.name)
            tests[-1].hosts[int(rank[1])] = rank[3]
            tests[-1].groups.add(rank[2])
            tests[-1].gpu_model = gpu.name if (gpu := find_gpu(rank[4])) else rank[4].strip() or None
    tests = [test for test in tests if any(row.bus_gb_per_s for row in test.rows)]
    if not tests:
        raise InputError(
            f"{file.name} is the output of nccl-tests without a bandwidth. Run it on two GPUs or more, "
            "with sizes such as -b 8 -e 8G -f 2."
        )
    return tests


def _row(match: re.Match[str]) -> Row:
    """Of the out-of-place and the in-place result, the faster."""
    results = [tuple(map(float, match.group(at, at + 1, at + 2))) for at in (4, 8) if match[at]]
    time_us, algorithm, bus = max(results, key=lambda result: (result[2], -result[0]))
    reduces, has_root = match[2] not in (None, "none"), match[3] not in (None, "-1")
    return Row(int(match[1]), time_us / 1e6, algorithm, bus, reduces, has_root, match[11] != "N/A" or match[7] == "N/A")


def _inferred(test: Test) -> str:
    """Older versions do not print the collective. Its bus factor and its columns tell it."""
    ranks, row = len(test.hosts), test.rows[-1]
    factors = [each.bus_gb_per_s / each.algorithm_gb_per_s for each in test.rows if each.algorithm_gb_per_s >= 1]
    if not factors:
        return "unknown"
    factor = median(factors)
    if factor > 1.05:
        return "all_reduce"
    if factor < 1 - 0.5 / max(ranks, 8):
        if row.has_root:
            return "unknown"  # gather or scatter
        return "reduce_scatter" if row.reduces else "all_gather" if row.checks_in_place else "all_to_all"
    if row.has_root:
        return "reduce" if row.reduces else "broadcast"
    return "send_recv" if not row.checks_in_place else "all_reduce" if ranks == 2 and row.reduces else "unknown"


def assemble(parts: list[Part[list[Test]]], options: Options) -> list[Run]:
    runs = []
    for part in parts:
        by_hosts: dict[object, list[Test]] = {}
        for test in part.content:
            by_hosts.setdefault(tuple(sorted(test.hosts.items())), []).append(test)
        name = run_name([part.source])
        for number, tests in enumerate(by_hosts.values(), start=1):
            runs.append(_run(f"{name} #{number}" if len(by_hosts) > 1 else name, part, tests))
    return runs


def _run(name: str, part: Part[list[Test]], tests: list[Test]) -> Run:
    notes = [Note("This is a network benchmark, not a training job. Each of its iterations is one message size.")]
    named = [replace(test, collective=test.collective or _inferred(test)) for test in tests]
    if guessed := sorted({new.collective or "" for old, new in zip(tests, named, strict=True) if not old.collective}):
        notes.append(Note(f"The output does not name its collective; from its columns, it is {', '.join(guessed)}."))
    if (groups := len(tests[0].groups)) > 1:
        notes.append(Note(f"The ranks ran in {groups} groups; the bandwidth is that of one.", warning=True))
    results = [(_metrics_of(test.collective or ""), row) for test in named for row in test.rows if row.size]
    rows = [
        (number, None, metric.name, value)
        for number, (metrics, row) in enumerate(results)
        for metric, value in zip(metrics, (row.size, row.time_s, row.bus_gb_per_s), strict=True)
    ]
    samples, declared = samples_of(figures_of(rows), {metric.name: metric for metric in METRICS})
    hosts = tests[0].hosts
    ranks = pl.DataFrame(list(hosts.items()), schema={"rank": int, "host": str}, orient="row")
    facts = Facts().filling("the log", gpus=max(hosts, default=-1) + 1, gpu_model=tests[0].gpu_model)
    return make_run(name, "nccl_tests", facts, samples, [part], notes, declared, ranks=ranks)


ADVICE = "load a training job's log or trace beside this benchmark"
READER = Reader("nccl_tests", sniff, read, assemble, ADVICE, METRICS)
