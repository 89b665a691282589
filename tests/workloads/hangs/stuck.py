"""usage: stuck.py MODE

A Python program that is stuck in the way that MODE names. The modes from `loader` on need PyTorch.
"""

import ctypes
import datetime
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time


def ready():
    os.write(1, b"ready\n")


def locks():
    both_hold_one = threading.Barrier(2, action=ready)

    def transfer(source, target):
        with source:
            both_hold_one.wait()
            with target:
                pass

    a, b = threading.Lock(), threading.Lock()
    threads = [threading.Thread(target=transfer, args=pair) for pair in [(a, b), (b, a)]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def gil():
    libc = ctypes.PyDLL(None)  # Calls through PyDLL keep the GIL.
    done = ctypes.create_string_buffer(32)
    libc.sem_init(done, 0, 0)

    def finish():
        time.sleep(0.1)
        libc.sem_post(done)

    ready()
    threading.Thread(target=finish).start()
    libc.sem_wait(done)


def undrained():
    child = subprocess.Popen([sys.executable, "-c", "print('x' * 1000000)"], stdout=subprocess.PIPE)
    child.stdout.read(1)
    ready()
    child.wait()


def queue_feeder():
    results = multiprocessing.get_context("fork").Queue()
    child = multiprocessing.get_context("fork").Process(target=results.put, args=(bytes(1000000),))
    child.start()
    ready()
    child.join()


def loader():
    from torch.utils.data import DataLoader

    cache_lock = threading.Lock()

    class Samples:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            ready()
            with cache_lock:
                return index

    cache_lock.acquire()  # The workers inherit it locked.
    for _ in DataLoader(Samples(), num_workers=2, multiprocessing_context="fork"):
        pass


def baton():
    from torch.utils.file_baton import FileBaton

    with tempfile.NamedTemporaryFile(dir=".") as stale:
        ready()
        FileBaton(stale.name).wait()


def dead_rank():
    """Rank 1 is killed, and its helper keeps its sockets open, so that gloo never notices."""
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank = 1 if os.fork() == 0 else 0
    timeout = datetime.timedelta(hours=1)
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", timeout, world_size=2, rank=rank)
    dist.barrier()
    if rank == 1:
        doomed = os.getpid()
        if os.fork() == 0:
            while os.getppid() == doomed:
                time.sleep(0.01)
            ready()
            signal.pause()
        os.kill(doomed, signal.SIGKILL)
    dist.all_reduce(torch.ones(1))


globals()[sys.argv[1]]()
