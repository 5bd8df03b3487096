"""One reading of steps: every source gives one answer, and what people type opens or gets a question."""

import random
import re
import shlex
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringprof_core import InputError, summarize
from tests.logs import notes, one_run, read
from tests.readers.step_logs import bar, closing, event_file, lines, stamp

#: A name -> its value for a step of `s` seconds, in a record of `n` steps, `so_far` seconds into the run.
NAMES = {
    "step_time": lambda s, n, so_far: s,
    "dt": lambda s, n, so_far: s,
    "batch_cost": lambda s, n, so_far: s,
    "itime": lambda s, n, so_far: s,
    "iter_time_ms": lambda s, n, so_far: 1000 * s,
    "sec/it": lambda s, n, so_far: s,
    "steps_per_sec": lambda s, n, so_far: 1 / s,
    "time": lambda s, n, so_far: s,
    "time_s": lambda s, n, so_far: n * s,
    "step_duration": lambda s, n, so_far: 1000 * s,
    "elapsed_s": lambda s, n, so_far: so_far,
    "lap": lambda s, n, so_far: s,
}


TENS = range(10, 101, 10)


def step_time(data):
    """The median, or None for a question."""
    loaded = read(data)
    if loaded.unmapped:
        return None
    [run] = loaded.or_raise()
    [total] = [metric.name for metric in run.metrics.values() if metric.role == "total"]
    return run.samples.filter(metric=total)["value"].median()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(NAMES)),
    st.sampled_from([0.08, 0.42, 3.1]),
    st.sampled_from([1, 10]),
    st.integers(8, 30),
    st.booleans(),
)
def test_the_same_steps_as_a_log_a_table_and_events_give_one_answer(name, usual, stride, records, has_clock):
    chance, so_far, rows = random.Random(records), 0, []
    planted = [usual * chance.uniform(0.99, 1.01) for _ in range(records)]
    for number, seconds in enumerate(planted, start=1):
        so_far += seconds * stride
        rows.append(
            (round(so_far, 3) * has_clock, 100 + stride * number, round(NAMES[name](seconds, stride, so_far), 4))
        )
    log = "".join(f"{stamp(at) * has_clock} step {step} | loss 2.5 | {name} {value}\n" for at, step, value in rows)
    table = f"{'timestamp,' * has_clock}step,loss,{name}\n"
    table += "".join(f"{f'{1.7e9 + at},' * has_clock}{step},2.5,{value}\n" for at, step, value in rows)
    events = event_file([(at, step, *point) for at, step, value in rows for point in (("loss", 2.5), (name, value))])
    first, *others = map(step_time, (log, table, events))
    assert others == [first and pytest.approx(first, rel=1e-4)] * 2
    is_guessed = not has_clock and name == "time_s" and stride * usual < 2  # which a warning says
    assert (first is None and not has_clock) or is_guessed or first == pytest.approx(median(planted), rel=0.015)


@pytest.mark.parametrize(
    ("part", "role", "quantity"),
    [
        *((name, "wait", None) for name in ("stall_ms", "blocked_ms", "wait_ms")),
        *((name, "comm", None) for name in ("allreduce_ms", "a2a_ms", "send_ms")),
        *((name, "other", "input") for name in ("reader_ms", "input_ms", "data_ms")),
    ],
)
def test_a_part_of_a_step_has_one_role_in_a_log_and_in_a_table(part, role, quantity):
    log = lines(lambda i: f"step {i} | loss 2.5 | step_time 0.5 | {part} 100")
    table = f"step,step_time,{part}\n" + lines(lambda i: f"{i},0.5,100")
    for run in map(one_run, (log, table)):
        assert [(one.role, one.quantity) for one in run.metrics.values() if one.role != "total"] == [(role, quantity)]


@pytest.mark.parametrize("records", [12, 13, 200])
@pytest.mark.parametrize("form", ["step {} | loss 2.5 | time {:.2f}", "{},{:.2f}"])
def test_a_time_that_creeps_up_is_never_taken_for_a_total(records, form):
    text = "step,time\n" * ("," in form) + lines(lambda i: form.format(i, 1 + i / 100), range(records))
    assert step_time(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "GPUs   step time (s)\n8      1.4\n16     0.7\n",
        "GPUs step time (s)\n8 1.4\n16 0.7\n",
        "GPUs   step time\n8      1.4 s\n16     700 ms\n",
        "model      GPUs   time per step (ms)\nLlama 7B   8      1400\nLlama 7B   16     700\n",
        "8 gpus: 1.4s\n16 gpus: 700ms\n",
        "Results of 3 May\n- 8 GPUs -> 1.4 s/step\n- 16 GPUs -> 0.7 s/step",
        "1 node: step time 1.4 s\n2 nodes: step time 0.7 s\n",
        "gpus,8,16\ntime_s,1.4,0.7\n",
        "GPUs            8     16\nstep time (s)   1.4   0.7\n",
        "| GPUs | 8 | 16 |\n|--|--|--|\n| Step time | 1.4 s | 700 ms |\n",
    ],
)
def test_what_people_type_opens(text):
    found = [(run.facts.gpus, summarize(run).time_s) for run in read(text).or_raise()]
    assert found == [(8, pytest.approx(1.4)), (16, pytest.approx(0.7))]


def test_passes_without_a_unit_are_seconds_unless_they_are_too_long_for_that():
    def log(fwd, bwd):
        return lines(lambda i: f"rank {i % 2} step {i // 2} fwd {fwd} bwd {bwd}", range(12))

    found = summarize(one_run(log(0.2, 0.4)))
    assert (found.ranks, found.compute_s) == (2, pytest.approx(0.6))
    assert read(log(200, 400)).unmapped
    assert summarize(one_run(log(200, 400), columns={"time_unit": "ms"})).compute_s == pytest.approx(0.6)


@pytest.mark.parametrize(
    "form",
    [
        "{} {} {}",
        "{},{},{}",
        "{} tensor({}) {}",
        "{} tensor({}, device='cuda:0') {}",
        "({}, tensor([{}], device='cuda:1', grad_fn=<NllLossBackward0>), np.float64({}))",
    ],
)
def test_bare_numbers_get_a_question_whose_example_opens_them(form):
    text = lines(lambda i: form.format(i, round(3 / (i + 1), 3), 0.42 + i % 3 / 100), range(9))
    [question] = read(text).problems
    meaning, name = shlex.split(re.search(r"--column (time=.*?) \(", str(question))[1])[0].split("=")
    assert summarize(one_run(text, columns={meaning: name})).time_s == pytest.approx(0.43)


def test_times_that_cannot_be_are_left_out_with_a_note():
    bad = {5: "nan", 12: "-50.0", 15: "inf"}
    run = one_run(lines(lambda i: f"step {i} | loss 2.1 | step_time {bad.get(i, 0.5)} s", range(1, 21)))
    assert (run.iterations.height, summarize(run).time_s) == (17, 0.5)
    assert "3 values" in notes(run)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("step,step_time_s\n1,\n2,\n3,\n", "nothing under step_time_s"), (lines(lambda i: f"step {i} dt nan s"), "NaN")],
)
def test_steps_whose_times_are_all_missing_are_refused_for_that(text, cause):
    with pytest.raises(InputError, match=cause):
        one_run(text)


def test_a_tables_step_may_pass_the_limit_on_ring_steps():
    run = one_run("step,step_time_s\n" + lines(lambda i: f"{100_000 * i},0.4"))
    assert (run.iterations["iteration"].max(), run.steps) == (800_000, None)


@pytest.mark.parametrize(
    "rates", ["Tokens per second: 40960 | Global tokens/sec: 327680", "tokens/s: 40960", "tok/s 327680"]
)
def test_one_gpus_rate_is_not_taken_for_the_jobs(rates):
    start = "world size: 8\nGlobal batch size: 64\nsequence_length=4096\n"
    run = one_run(start + lines(lambda i: f"{stamp(8 * i)} Step: {10 * i} | Loss: 5.0 | {rates}"))
    assert summarize(run).tokens_per_s == pytest.approx(327_680)


def entry(number):
    """After 179 s of start-up, 10 s and 1,310,720 tokens an entry."""
    tokens, so_far = 1_310_720 * number, 179 + 10 * number
    figures = f"'num_input_tokens_seen': {tokens}, 'train_runtime': {so_far}.0"
    figures += f", 'train_tokens_per_second': {tokens / so_far:.3f}"
    return f"{{'loss': 2.9, 'learning_rate': 2e-05, 'epoch': 0.0{number}, {figures}}}"


def test_a_trainers_rate_since_the_start_gives_way_to_its_differences():
    alone = summarize(one_run(lines(entry)))
    assert (alone.tokens_per_s, alone.time_s) == (pytest.approx(131_072), None)  # no entry tells its steps
    drawings = bar([1.0] * 80).split("\r")
    with_bar = summarize(one_run(lines(lambda i: "\r".join(drawings[10 * i - 9 : 10 * i + 1]) + f"\n{entry(i)}")))
    assert (with_bar.tokens_per_s, with_bar.time_s) == pytest.approx((131_072, 1.0), rel=0.01)


def test_a_resumed_trainers_closing_time_is_of_the_steps_that_it_did():
    start = "  Total optimization steps = 500\n  Continuing training from global step 400\n"
    found = summarize(one_run(start + closing(300.0, 500, batch=64)))
    assert (found.time_s, found.samples_per_s) == pytest.approx((3, 64 / 3), rel=0.001)


@pytest.mark.parametrize(("closing_loss", "seconds"), [(0.4, 3), (2.0, 0.6)], ids=["resumed", "the log's tail"])
def test_a_late_first_entry_is_a_resume_if_the_closing_loss_agrees(closing_loss, seconds):
    entries = lines(lambda i: str({"loss": 2.0, "learning_rate": 2e-05, "epoch": i / 50}), range(41, 51))
    text = entries + closing(300.0, 500).replace("0.5,", f"{closing_loss},")
    assert summarize(one_run(text)).time_s == pytest.approx(seconds, rel=0.001)


def test_named_timers_keep_what_they_are():
    line = "step:{} - actor/loss:0.1 - timing_s/gen:90.0 - timing_s/ref:4.5 - timing_s/step:120.0"
    line += " - timing_per_token_ms/gen:0.07"
    timers = [(m.name, m.phase) for m in one_run(lines(line.format)).metrics.values() if m.quantity == "timer"]
    assert timers == [("timing_s/gen", "generation"), ("timing_s/ref", None)]
    run = one_run(lines("run7; step {:06d}/150000; rtime 0.04; itime 1.45; loss = 48.6".format))
    assert (summarize(run).time_s, run.metrics["rtime"].quantity) == (1.45, "input")


def test_tables_of_other_jobs_stay_apart_though_their_steps_follow():
    def table(steps, seconds):
        return "step,step_time_s\n" + lines(lambda i: f"{i},{seconds}", steps)

    files = {"llama_7b.csv": table(range(1, 21), 2), "bert_resumed.csv": table(range(21, 41), 0.3)}
    assert [summarize(run).time_s for run in read(files).runs] == [2, 0.3]


@pytest.mark.parametrize(
    ("field", "metric"),
    [
        ("mem 31.5GB", "allocated_memory"),
        ("max_mem=31.5 GiB", "peak_allocated_memory"),
        ("reserved(MB): 32256", "reserved_memory"),
    ],
)
def test_gpu_memory_is_kept(field, metric):
    run = one_run(lines(lambda i: f"step {i} | dt 0.5s | cpu mem 9GB | {field}"))
    assert dict(run.samples.select("metric", "value").rows()) == {"iteration_time": 0.5, metric: 31.5 * 2**30}


def test_a_tables_passes_epochs_and_rates_are_read_as_a_logs_are():
    def summary(header, row):
        return summarize(one_run(f"{header}\n{lines(row.format)}"))

    assert summary("step,fwd_ms,bwd_ms", "{},100,200").compute_s == pytest.approx(0.3)
    assert summary("epoch,loss,time", "{},2.3,130").time_s == 130
    assert summary("step,tokens_per_s,global_tokens_per_s", "{},500,4000").tokens_per_s == 4000
    assert read("step,step_time_ms,fwd\n" + lines("{},330,100".format)).unmapped


def test_lines_of_one_shape_keep_their_own_signs_and_widths():
    printed = ["0.5", "5e-1", "0.05e+1", "-0.5", "0.50000", "12.25", "5.0E-01", "-3"]
    run = one_run(lines(lambda i: f"run-{i} step-{7**i} loss {(-1) ** i * 1.5} dt={printed[i]}s", range(8)))
    expected = [(7**i, float(text)) for i, text in enumerate(printed) if float(text) > 0]
    assert run.samples["iteration", "value"].rows() == expected


def stamped_steps(steps):
    """From triples of a second, a step and a rank that the line does not name."""
    return "".join(f"{stamp(at)} step {step} | loss 2.{rank} | step_time 1.00{rank}\n" for at, step, rank in steps)


@pytest.mark.parametrize("times", [5, 30])
def test_ranks_that_print_in_blocks_without_a_prefix_are_no_restarts(times):
    blocks = ((block + step, rank) for block in range(0, 100 * times, 100) for rank in (0, 1) for step in TENS)
    run = one_run(stamped_steps((step, step, rank) for step, rank in blocks))
    assert run.iterations["iteration", "attempt"].rows() == [(step, 0) for step in range(10, 100 * times + 1, 10)]


@pytest.mark.parametrize("times", [5, 30])
def test_a_job_that_resumes_ever_further_on_restarted_however_often(times):
    run = one_run(stamped_steps((1000 * start + step, 50 * start + step, 0) for start in range(times) for step in TENS))
    assert (run.iterations["iteration"].max(), run.iterations["attempt"].max()) == (50 * times + 50, times - 1)


def test_a_count_that_keeps_starting_over_is_an_inner_loop():
    run = one_run(stamped_steps((100 * lap + step, step, 0) for lap in range(30) for step in TENS))
    assert (run.iterations.height, run.iterations["attempt"].max()) == (300, 0)


def test_two_jobs_that_began_together_stay_two_in_one_file():
    runs = read(stamped_steps((pace * step, step, 0) for pace in (1, 1.2) for step in TENS)).runs
    assert [run.iterations.height for run in runs] == [10, 10]
