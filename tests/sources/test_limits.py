import gzip
import json
import os
import re
import subprocess
import sys
import zlib
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name

import pytest

from ringprof_core import InputError
from ringprof_core.sources.limits import HOSTED, Limits, variable
from tests.logs import blocks, pairs, read
from tests.sources.test_forms import CLEAN, zipped

MANUAL = Path(__file__).parents[2] / "docs/hosting.md"
LINE = b'"rank_0_fwd_comp_time_step_000(second)": 0.01,\n'
# Past the cap an allocation fails, where an uncapped fault would take the machine down. It is on memory set aside, much
# of which is never touched, so the peak in use is printed too, in MB.
CAP_MB = 2048
CAPPED = f"""import re, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({CAP_MB * 2**20},) * 2)
from ringprof_core.cli import main
status = main(sys.argv[1:])
print(int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024, file=sys.stderr)
sys.exit(status)"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and needs a limit that holds for mmap")


def capped(*arguments, code=CAPPED):
    few_threads = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}  # each sets memory aside
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, env=os.environ | few_threads
    )


@pytest.mark.parametrize(
    ("limit", "value", "data"),
    [
        ("UNPACKED_MB", 1, gzip.compress(LINE * 40_000)),
        ("FILES", 2, zipped({f"{n}.log": blocks(pairs([n])) for n in range(3)})),
        ("NESTING", 1, zipped({"a.zip": zipped({"a.log": CLEAN})})),
        ("LINE_MB", 1, LINE + b"x" * 3_000_000),
        ("RANK", 0, CLEAN),
        ("STEP", 0, CLEAN),
        ("SAMPLES", 3, CLEAN),
        ("COLUMNS", 2, "rank,compute_s,wait_s\n0,1,1\n"),
        ("ITERATIONS", 9, LINE * 20),
        ("RANK", 99, f'"rank_{"9" * 40}_fwd_comp_time(s)": 1,\n'),
        ("RANK", 99, "rank,compute_s\n100,1\n"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else None,
)
def test_each_limit_names_its_setting(monkeypatch, limit, value, data):
    monkeypatch.setenv(f"RINGPROF_MAX_{limit}", str(value))
    with pytest.raises(InputError, match=f"run.*past the limit.*RINGPROF_MAX_{limit}"):
        read(data).or_raise()


def bomb(path):
    member = zlib.compress(LINE * 2**20, wbits=31)
    path.write_bytes(member * (50 * 2**30 // (len(LINE) * 2**20)))


def endless_line(path):
    with path.open("wb") as file:
        file.write(LINE)
        for _ in range(1024):
            file.write(b"x" * 2**20)


def lone_rank(path):
    path.write_bytes(LINE.replace(b"rank_0", b"rank_999999999"))


@on_linux
def test_the_cap_holds():
    assert (
        "MemoryError" in capped(code=CAPPED.replace("from ringprof", f"bytes({CAP_MB} * 2**20)\nfrom ringprof")).stderr
    )


@on_linux
@pytest.mark.parametrize(
    ("write", "cause"), [(bomb, "ratio"), (endless_line, "length of a line"), (lone_rank, "rank 999999999")]
)
def test_huge_input_is_refused_in_bounded_memory(tmp_path, write, cause):
    write(path := tmp_path / "huge")
    done = capped("summary", path)
    path.unlink()
    assert done.returncode == 2
    assert cause in done.stderr
    assert int(done.stderr.split()[-1]) < 700


@on_linux
def test_a_sparse_log_builds_no_huge_arrays(tmp_path):
    far = {f"rank_{n}_fwd_comp_time_step_{n}(second)": 0.1 for n in range(0, 200_000, 50)}
    (path := tmp_path / "sparse.log").write_text(blocks(far))
    assert capped("report", path, "-o", tmp_path / "report.html").returncode == 0
    assert json.loads(capped("summary", path, "--json").stdout)[0]["time_s"] == pytest.approx(0.1)


def test_a_refused_file_leaves_the_budget_to_the_next(monkeypatch):
    monkeypatch.setenv("RINGPROF_MAX_SAMPLES", "100")
    loaded = read({"large.log": LINE * 200, **{f"{n}.txt": "notes" for n in range(20)}, "good.log": CLEAN})
    assert [run.name for run in loaded.runs] == ["good"]


def test_every_limit_is_in_the_table_with_its_defaults():
    rows = re.findall(r"^\| `(RINGPROF_MAX_\w+)` \| ([\d,]+) \| ([\d,]+) \|", MANUAL.read_text(), re.MULTILINE)
    names = [field.name for field in fields(Limits)]
    assert rows == [(variable(name), f"{getattr(Limits(), name):,}", f"{getattr(HOSTED, name):,}") for name in names]


#: Words of a fixed limit's row -> the constant that holds it.
FIXED = {
    "kinds of key": "readers.ring.keys._MOST_METRICS",
    "characters that are read": "readers.extracts.LONGEST_LINE",
    "MB of one value": "readers.traces.sqlite._LONGEST_VALUE",
    "GPUs of a ring's forecast": "analysis.jobs.ring.forecast.MOST_GPUS",
    "micro-batches": "analysis.replay.whatif.MOST_MICRO_BATCHES",
    "events in a Perfetto": "report.perfetto.MOST_EVENTS",
    "sources in a link": "ui.workspace.links._MOST_SOURCES",
    "MB of a rejected paste": "ui.intake.loader._LONGEST_KEPT_PASTE",
}


def test_the_tables_fixed_limits_are_those_of_the_code():
    rows = re.findall(r"^\| fixed \| ([\d,]+) \| \1 \| (.*) \|$", MANUAL.read_text(), re.MULTILINE)
    for (stated, text), (words, home) in zip(rows, FIXED.items(), strict=True):
        assert text.startswith(words)
        unit = 2**20 if words.startswith("MB") else 1
        assert int(stated.replace(",", "")) * unit == resolve_name(f"ringprof_core.{home}")
