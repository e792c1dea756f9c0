"""One Gloo rank of peer-allreduce. mpi_rank.c follows the same steps.

usage: gloo_rank.py STORE_FILE RANK RANKS MAX_ITERS SECONDS PIN BYTES...
Rank 0 prints, per size: RESULT bytes wrong_elements sample_us...
"""

import os
import sys
from time import perf_counter

WARMUP, MIN_ITERS, MAX_BATCH = 2, 5, 128

store = sys.argv[1]
rank, ranks, max_iters = map(int, sys.argv[2:5])
seconds = float(sys.argv[5])
if int(sys.argv[6]):  # before torch starts any thread
    cpus = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cpus[rank % len(cpus)]})

import torch
import torch.distributed as dist


def wrong_elements(v: torch.Tensor) -> int:
    """Small integers, so that the sum is exact in any order."""
    pattern = torch.arange(1.0, 1022.0).repeat(len(v) // 1021 + 1)[: len(v)]
    torch.mul(pattern, rank + 1, out=v)
    dist.all_reduce(v)
    return int((v != pattern * (ranks * (ranks + 1) // 2)).sum())


def total(number: int) -> int:
    t = torch.tensor([int(number)])
    dist.all_reduce(t)
    return int(t)


def measure(size: int) -> None:
    v = torch.empty(size // 4, dtype=torch.float32)
    wrong = wrong_elements(v)
    v.zero_()  # zeros stay finite however often they are summed
    for _ in range(WARMUP):
        dist.all_reduce(v)

    us: list[float] = []
    late, start = False, perf_counter()
    while len(us) < max_iters and not late:
        batch = len(us) // 4 + 1 if us else MIN_ITERS
        for _ in range(min(batch, MAX_BATCH, max_iters - len(us))):
            t = perf_counter()
            dist.all_reduce(v)
            us.append((perf_counter() - t) * 1e6)
        late = total(perf_counter() - start > seconds) > 0

    wrong = total(wrong + wrong_elements(v))
    samples = torch.zeros(ranks, len(us), dtype=torch.float64)
    samples[rank] = torch.tensor(us, dtype=torch.float64)
    dist.all_reduce(samples)
    if rank == 0:
        print("RESULT", size, wrong, *(f"{t:.2f}" for t in samples.flatten().tolist()), flush=True)


torch.set_num_threads(1)
dist.init_process_group("gloo", store=dist.FileStore(store, ranks), rank=rank, world_size=ranks)
for arg in sys.argv[7:]:
    measure(int(arg))
dist.barrier()
dist.destroy_process_group()
