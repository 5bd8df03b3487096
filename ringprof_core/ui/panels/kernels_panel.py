"""A trace's kernels: by class, one by one, and the gaps between them."""

import polars as pl
import streamlit as st

from ringprof_core.analysis.diagnosis import diagnose
from ringprof_core.analysis.jobs.trace.measure.idle import CAUSES
from ringprof_core.analysis.jobs.trace.measure.kernels import top_kernels
from ringprof_core.charts import kernels as charts
from ringprof_core.model.kernel_names import KERNEL_CLASSES
from ringprof_core.model.run import Run
from ringprof_core.text.units import upper_first
from ringprof_core.ui import choices, show

_MOST_LISTED = 300
_COLUMNS = (
    "Of an iteration, as a mean over ranks. A collective's time includes its waiting. "
    "Beside the slowest rank is how much longer a call takes there than on average."
)


def kernels_tab(run: Run) -> None:
    slow = next(filter(None, (found.evidence.kernel for found in diagnose(run).findings if found.evidence)), None)
    if slow:  # the finding's proof comes first, so that Show lands on it
        _one_kernel(run, slow)
    show.side_by_side([charts.classes_chart(run), charts.classes_by_rank_chart(run)])
    if not slow:
        _one_kernel(run)
    _kernel_table(run)
    if idle := charts.idle_chart(run):
        causes = "\n\n".join(f"**{upper_first(cause)}.** {meaning}" for cause, meaning in CAUSES.items())
        st.subheader("Idle time", help=causes)
        show.chart(idle)


def _one_kernel(run: Run, usual: str | None = None) -> None:
    names = top_kernels(run).filter(pl.col("class") != "communication")["name"].unique(maintain_order=True).to_list()
    if names and top_kernels(run)["slowest_rank"].count() and run.ranks.height > 1:
        with st.columns(2)[0]:
            name = choices.select("Kernel", "kernel", names, usual if usual and usual in names else names[0])
        show.chart(charts.kernel_chart(run, name))


def _kernel_table(run: Run) -> None:
    table = top_kernels(run)
    st.subheader("Top kernels", help=_COLUMNS)
    excess = (100 * (pl.col("slowest_call_s") / pl.col("call_s") - 1)).fill_nan(0).round().cast(pl.Int64)
    # A collective's longest kernel is on the rank that waited most, which is not the slow one.
    slowest = pl.when(pl.col("class") != "communication").then(pl.format("{} (+{}%)", "slowest_rank", excess))
    shown = table.head(_MOST_LISTED).select(
        pl.col("name").alias("Kernel"),
        pl.col("class").replace(KERNEL_CLASSES).alias("Class"),
        pl.col("share").alias("Share"),
        pl.col("time_s").mul(1000).round(3).alias("ms"),
        pl.col("calls").round(1).alias("Calls"),
        pl.col("call_s").mul(1e6).round(1).alias("µs a call"),
        slowest.fill_null("").alias("Slowest rank"),
    )
    share = st.column_config.ProgressColumn(format="percent", min_value=0, max_value=1, color="blue", width=110)
    show.table(shown if run.ranks.height > 1 else shown.drop("Slowest rank"), Share=share)
    show.csv_button(table, "kernels")
