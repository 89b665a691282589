"""usage: work.py MODE

Healthy Python programs whose main thread mostly waits. None ever ends. The modes from `train` on need PyTorch.
"""

import asyncio
import concurrent.futures
import math
import multiprocessing
import os
import sys
import time


def ready():
    os.write(1, b"ready\n")


def count(limit):
    return sum(number * number for number in range(limit))


def processes():
    with multiprocessing.get_context("fork").Pool(3) as pool:
        ready()
        while True:
            pool.map(count, [10_000_000, 10])
            pool.map(math.factorial, [300_000])


def threads():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        ready()
        while True:
            list(pool.map(count, [5_000_000] * 3))


def events():
    async def tick():
        while True:
            count(1000)
            await asyncio.sleep(0.02)

    ready()
    asyncio.run(tick())


def train(seconds_per_sample=0.0):
    import torch

    class Samples:
        def __len__(self):
            return 1_000_000

        def __getitem__(self, index):
            time.sleep(seconds_per_sample)
            return torch.full((4,), float(count(10 if seconds_per_sample else 3_000_000)))

    model = torch.nn.Linear(4, 1)
    batches = iter(torch.utils.data.DataLoader(Samples(), batch_size=2, num_workers=2, multiprocessing_context="fork"))
    ready()
    for batch in batches:
        model(batch).sum().backward()


def slow_storage():
    train(seconds_per_sample=1.0)


def all_reduce():
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank = 1 if os.fork() == 0 else 0
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", world_size=2, rank=rank)
    gradients = torch.zeros(20_000_000)
    ready()
    while True:
        dist.all_reduce(gradients)
        dist.barrier()


globals()[sys.argv[1]]()
