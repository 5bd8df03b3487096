import gzip
import subprocess
import sys
import zlib

import pytest

from ringprof_core import InputError
from tests.logs import blocks, pairs, read
from tests.sources.test_forms import CLEAN, zipped

LINE = b'"rank_0_fwd_comp_time_step_000(second)": 0.01,\n'
# Prints the peak memory of the command alone, in MB.
MEASURED = """import sys, re
from ringprof_core.cli import main
status = main(sys.argv[1:])
print(int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024)
sys.exit(status)"""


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
        ("ITERATIONS", 9, LINE * 20),
        ("RANK", 99, f'"rank_{"9" * 40}_fwd_comp_time(s)": 1,\n'),
        ("RANK", 99, "rank,compute_s\n100,1\n"),
    ],
    ids=lambda value: str(value)[:12],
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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("write", "cause"), [(bomb, "ratio"), (endless_line, "length of a line"), (lone_rank, "rank 999999999")]
)
def test_huge_input_is_refused_in_bounded_memory(tmp_path, write, cause):
    write(path := tmp_path / "huge")
    done = subprocess.run([sys.executable, "-c", MEASURED, "summary", path], capture_output=True, text=True)
    path.unlink()
    assert done.returncode == 2
    assert cause in done.stderr
    assert int(done.stdout) < 700


def test_a_sparse_log_builds_no_huge_arrays(cli, tmp_path):
    far = {f"rank_{n}_fwd_comp_time_step_{n}(second)": 0.1 for n in range(0, 200_000, 50)}
    (path := tmp_path / "sparse.log").write_text(blocks(far))
    cli("report", path, "-o", tmp_path / "report.html")
    assert cli("summary", path, "--json")[0][0]["time_s"] == pytest.approx(0.1)


def test_a_refused_file_leaves_the_budget_to_the_next(monkeypatch):
    monkeypatch.setenv("RINGPROF_MAX_SAMPLES", "100")
    loaded = read({"large.log": LINE * 200, **{f"{n}.txt": "notes" for n in range(20)}, "good.log": CLEAN})
    assert [run.name for run in loaded.runs] == ["good"]
