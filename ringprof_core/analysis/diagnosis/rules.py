"""Every rule. Each reads `tables_of(run)` and so serves every kind of job; a new one is a file and a line here."""

from ringprof_core.analysis.diagnosis.exposed import check_exposed_transfers, check_unplaced_waits
from ringprof_core.analysis.diagnosis.idle_gpus import check_hosts, check_input
from ringprof_core.analysis.diagnosis.instruments import check_instruments, check_what_is_known
from ringprof_core.analysis.diagnosis.late_ranks import check_late_ranks
from ringprof_core.analysis.diagnosis.long_calls import check_long_calls
from ringprof_core.analysis.diagnosis.memory import check_memory, check_memory_pressure
from ringprof_core.analysis.diagnosis.operators import check_fusion, check_products
from ringprof_core.analysis.diagnosis.pipeline import check_bubble
from ringprof_core.analysis.diagnosis.slow_kernels import check_slow_kernels
from ringprof_core.analysis.diagnosis.slow_links import check_slow_links, check_sockets
from ringprof_core.analysis.diagnosis.slow_phase import check_copies, check_recomputation, check_slow_phase
from ringprof_core.analysis.diagnosis.slow_ranks import check_reported_straggler, check_slow_ranks
from ringprof_core.analysis.diagnosis.stalls import check_stalls
from ringprof_core.analysis.diagnosis.stops import check_failure, check_outside_training, check_restarts
from ringprof_core.analysis.diagnosis.uneven_work import check_causal_mask, check_stages, check_work_imbalance

#: These also run on a log without a step time.
WITHOUT_A_TIME = (check_memory, check_failure, check_restarts, check_sockets, check_instruments)

#: Faults are undone in this order. A slow rank gets its peers' times before pauses are taken off those, and a slow link
#: is mended to whatever the ordinary links have become. The rules over time then judge what is left.
RULES = (
    check_slow_kernels,
    check_slow_ranks,
    check_reported_straggler,
    check_stalls,
    check_work_imbalance,
    check_stages,
    check_causal_mask,
    check_late_ranks,
    check_input,
    check_hosts,
    check_exposed_transfers,
    check_slow_links,
    check_long_calls,
    check_unplaced_waits,
    check_bubble,
    check_slow_phase,
    check_copies,
    check_recomputation,
    check_products,
    check_fusion,
    check_memory,
    check_failure,
    check_restarts,
    check_memory_pressure,
    check_sockets,
    check_outside_training,
    check_what_is_known,
    check_instruments,
)
