import pytest

from ringprof_core import summarize
from ringprof_core.loading.bandwidth import with_measured_bandwidth
from ringprof_core.model.benchmark import bus_curve, is_benchmark
from ringprof_core.storage.bundle import write_bundle
from ringprof_core.storage.export import in_memory, write_csv
from tests.logs import blocks, megatron, one_run, read
from tests.readers.step_logs import nccl


def ring_of_bytes(ranks=16, megabytes=8):
    values = {"comp_time": (0.001, "second"), "send_amount": (megabytes, "MB")}
    return blocks(
        {
            f"rank_{rank}_fwd_{name}_step_{step:03d}({unit})": value
            for rank in range(ranks)
            for step in range(ranks)
            for name, (value, unit) in values.items()
        }
    )


@pytest.mark.parametrize("write", [None, write_bundle, write_csv])
def test_the_curve(write):
    run = one_run(nccl() + nccl("all_reduce", factor=1.5))
    assert (run.format, run.facts.gpus, run.facts.gpus_per_node, summarize(run).time_s) == ("nccl_tests", 4, 2, None)
    run = one_run(in_memory(write, [run])) if write else run
    curve = bus_curve(run).filter(collective="send_recv")
    assert is_benchmark(run)
    assert curve.select("bytes", "bus_gb_per_s").rows() == [(2**20, 10), (2**22, 20), (2**24, 40)]
    assert curve["time_s"][0] == pytest.approx(104.86e-6)


@pytest.mark.parametrize(
    ("collective", "factor", "columns", "in_place"),
    [
        ("all_reduce", 1.5, "sum -1", "0"),
        ("all_gather", 0.75, "none -1", "0"),
        ("reduce_scatter", 0.75, "sum -1", "0"),
        ("all_to_all", 0.75, "none -1", "N/A"),
        ("send_recv", 1, "sum -1", "N/A"),
        ("broadcast", 1, "none 0", "0"),
    ],
)
def test_an_unnamed_collective_is_told_by_its_columns(collective, factor, columns, in_place):
    run = one_run(nccl(None, factor=factor, columns=columns, in_place=in_place))
    assert set(bus_curve(run)["collective"]) == {collective}


@pytest.mark.parametrize("between", ["[1,0]<stdout>:", "node0:7:9 [0] NCCL INFO Connected all rings\n"])
def test_rows_that_were_broken_into(between):
    assert bus_curve(one_run(nccl().replace("sum -1", f"sum -1{between}"))).equals(bus_curve(one_run(nccl())))


def test_a_benchmark_gives_its_bandwidth_to_a_log_of_bytes():
    runs = read({"ring.log": ring_of_bytes(), "net.log": nccl()}).runs
    [ring] = [run for run in runs if run.format == "ring"]
    assert ring.facts.bandwidth == 30  # 8 MB lies halfway between 4 and 16 on a log axis
    assert "nccl-tests (net)" in ring.facts.origin("bandwidth")
    assert summarize(ring).time_basis == "modelled"
    assert with_measured_bandwidth([ring])[0].facts.bandwidth is None
    assert with_measured_bandwidth([ring.with_facts(bandwidth=5), one_run(nccl())])[0].facts.bandwidth == 5


def test_a_benchmark_inside_one_node_says_nothing_about_a_job_on_two():
    inside = one_run(nccl(hosts=1))
    assert with_measured_bandwidth([one_run(ring_of_bytes(16)), inside])[0].facts.bandwidth is None
    assert with_measured_bandwidth([one_run(ring_of_bytes(4)), inside])[0].facts.bandwidth == 30


def test_a_benchmark_does_not_disturb_the_commands(cli, tmp_path):
    for gpus in (8, 16):
        (tmp_path / f"job_{gpus}gpu.log").write_text(megatron([8000 / gpus] * 5, gpus))
    before = [cli(command, tmp_path, "--json")[0] for command in ("scaling", "diagnose")]
    (tmp_path / "net.log").write_text(nccl())
    assert [cli(command, tmp_path, "--json")[0] for command in ("scaling", "diagnose")] == before
    assert cli("compare", tmp_path, tmp_path, "--json")[0]["verdict"] == "same"
    cli("report", tmp_path, "-o", tmp_path / "review.html")


def test_the_spread_of_single_iterations_is_not_taken_for_a_result():
    spread = "  90.10  120.50  118.00  4.20"
    text = nccl().replace("#wrong", "#wrong  i_min  i_max  i_p99  i_cv%")
    text = text.replace("  0  ", f"  0{spread}  ").replace("N/A", f"N/A{spread}")
    assert bus_curve(one_run(text)).equals(bus_curve(one_run(nccl())))
