"""Starts torch.distributed with no MASTER_ADDR or MASTER_PORT, under any launcher.

srun python gloo.py
"""

import socket

import torch
import torch.distributed as dist

import modex

with modex.init() as job:
    if job.rank == 0:
        store = dist.TCPStore(socket.gethostname(), 0, is_master=True)
        job.broadcast(str(store.port).encode())
    else:
        store = dist.TCPStore(job.host_name(0), int(bytes(job.broadcast())))
    dist.init_process_group("gloo", store=store, rank=job.rank, world_size=job.size)

    total = torch.tensor(job.rank)
    dist.all_reduce(total)
    print(f"rank {job.rank} of {job.size}: the sum is {total.item()}")
    dist.destroy_process_group()
