"""Bus bandwidth as nccl-tests defines it, and the tables that every source of collectives fills."""

import polars as pl

from ringprof_core.model.mesh import AXES
from ringprof_core.model.tables import Schema
from ringprof_core.text.units import upper_first

KIND = ["axis", "collective"]
_NAMES: Schema = dict.fromkeys(KIND, pl.String)
_OTHERS = (pl.col("size") - 1) / pl.col("size")

#: The share of a call's whole buffer that crosses each link, from its `collective` and its group's `size`.
BUS_FACTOR = (
    pl.when(pl.col("collective") == "all_reduce")
    .then(2 * _OTHERS)
    .when(pl.col("collective").is_in(["all_gather", "reduce_scatter", "all_to_all"]))
    .then(_OTHERS)
    .when(pl.col("collective").is_in(["broadcast", "reduce", "send_recv"]))
    .then(1.0)
)


def collective_name(collective: str) -> str:
    return {"send_recv": "send/receive", "other": "communication"}.get(collective) or collective.replace("_", "-")


def kind_name(axis: str, collective: str) -> str:
    """`TP all-reduce`; without the axis where that is unknown."""
    name = collective_name(collective)
    return name if axis == "unknown" else f"{AXES.get(axis, axis)} {name}"


def by_collective(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """name and time_s, from a column of a table with KIND."""
    rows = [(upper_first(kind_name(*kind)), time_s) for *kind, time_s in table.select(*KIND, column).rows()]
    return pl.DataFrame(rows, {"name": pl.String, "time_s": pl.Float64}, orient="row")


#: A rank's figures for an iteration. Null is "not known".
RANK_COLUMNS: Schema = {
    "rank": pl.Int32,  # null for a figure of the whole job
    **_NAMES,
    "calls": pl.Float64,
    "bytes": pl.Float64,
    "time_s": pl.Float64,  # transfer and waiting together
    "transfer_s": pl.Float64,
    "wait_s": pl.Float64,
    "exposed_s": pl.Float64,
    "late_s": pl.Float64,  # how long the others waited for this rank
    "last_share": pl.Float64,  # of the calls, those that it reached last
    "bus_bytes": pl.Float64,  # these two are of the calls whose size is known, and only their ratio counts
    "bus_s": pl.Float64,
    "is_bound": pl.Boolean,  # members are missing, so the transfer may hold waiting
}
#: One group's or one link's calls in an iteration, and the mean transfer time of one.
ROUTE_COLUMNS: Schema = {
    **_NAMES,
    "route": pl.String,
    **dict.fromkeys(("calls", "call_s", "bus_gb_per_s"), pl.Float64),
    "is_bound": pl.Boolean,  # it may be faster than this
}
#: Single calls.
SIZE_COLUMNS: Schema = {**_NAMES, "ranks": pl.Int32, **dict.fromkeys(("bytes", "bus_bytes", "call_s"), pl.Float64)}
