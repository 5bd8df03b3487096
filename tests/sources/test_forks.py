"""A command reads many files in forks. Only a new process may fork, so each test starts one."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from ringprof_core.sources.threads import WORKERS, can_fork
from tests.logs import blocks, ddp_trace, pairs

pytestmark = pytest.mark.skipif(sys.platform != "linux" or WORKERS < 2, reason="forks need Linux and two cores")

COMMAND = """
import os, signal, sys, time
from ringprof_core.cli import main, output
from ringprof_core.loading import reading
reading._WORTH_FORKS, parent, read_blob = 0, os.getpid(), reading.read_blob
def watched(blob, options, share):
    os.write(2, b"<fork>" if os.getpid() != parent else b"<thread>")
    {first}
    return read_blob(blob, options, share)
reading.read_blob = watched
output.progress = lambda share, text: 0 < share < 1 and print(text, flush=True) if {shows_progress} else None
sys.exit(main())
"""
FOR_EVER = "while True: share.reached(blob.size() // 2); share.spend('samples', 0, ''); time.sleep(0.01)"


@pytest.fixture
def job(tmp_path):
    for rank in range(4):
        (tmp_path / f"rank{rank}.json").write_text(ddp_trace(rank, (600, 600, 900, 600)))
        (tmp_path / f"rank_{rank}.log").write_text(blocks(pairs([rank])))
    (tmp_path / "unclear.csv").write_text("a,b\n1,2\n3,4\n")
    (tmp_path / "broken.gz").write_bytes(b"\x1f\x8b" + bytes(range(99)))
    return tmp_path


def started(*arguments, first="pass", **env):
    code = COMMAND.format(first=first, shows_progress=first == FOR_EVER)
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **env}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, *arguments], env=env, start_new_session=True, **pipes)


def test_forks_give_the_runs_and_the_messages_that_threads_give(job, cli):
    out, err = started("summary", job, "--json").communicate(timeout=100)
    assert err.count("<fork>") == 10
    assert (json.loads(out), err.replace("<fork>", "")) == cli("summary", job, "--json")
    assert len(json.loads(out)) == 2
    assert not can_fork()  # since polars has worked here


def test_a_second_load_is_read_on_threads(job):
    process = started("compare", job, job)
    assert process.communicate(timeout=100)[1].count("<thread>") == 10
    assert process.returncode == 0


def test_the_library_never_forks_so_a_pools_worker_can_call_it(job):
    code = f"""import multiprocessing
def count_runs():
    from ringprof_core import load
    from ringprof_core.loading import reading
    reading._WORTH_FORKS = 0
    return len(load({str(job)!r}))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(count_runs))"""
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True, timeout=100) == "2\n"


def test_forks_share_the_limits_of_their_load(tmp_path):
    for rank in range(4):
        (tmp_path / f"rank_{rank}.log").write_text(blocks(pairs([rank])))
    limit = str(3 * len(pairs([0])))
    _, err = started("summary", tmp_path, RINGPROF_MAX_SAMPLES=limit).communicate(timeout=100)
    assert err.count("<fork>") == 4
    assert "RINGPROF_MAX_SAMPLES" in err


def test_a_fork_that_is_killed_gives_a_message(job):
    process = started("summary", job, first="os.kill(os.getpid(), signal.SIGKILL)")
    assert "lack of memory" in process.communicate(timeout=100)[1]
    assert process.returncode == 2


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGTERM, 143), (os.kill, signal.SIGKILL, -9)],
    ids=["Ctrl-C", "kill", "kill -9"],
)
def test_progress_moves_within_files_and_no_fork_outlives_the_command(job, send, number, status):
    process = started("summary", job, first=FOR_EVER)
    assert process.stdout.readline().startswith("Reading: 0 of 10 files")
    assert len(psutil.Process(process.pid).children()) == WORKERS
    send(process.pid, number)
    _, err = process.communicate(timeout=100)  # the pipes close only when the forks have ended too
    assert (process.returncode, err.replace("<fork>", "")) == (status, "")
