"""A profiled DDP job on CPUs, in which rank 1 dawdles."""

import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
schedule = torch.profiler.schedule(wait=1, warmup=1, active=5, repeat=1)
with torch.profiler.profile(
    schedule=schedule, on_trace_ready=torch.profiler.tensorboard_trace_handler(sys.argv[1])
) as profiler:
    for _ in range(7):
        loss = model(torch.ones(8, 64)).sum()
        time.sleep(0.12 if dist.get_rank() == 1 else 0.04)
        loss.backward()
        profiler.step()
dist.barrier()
dist.destroy_process_group()
