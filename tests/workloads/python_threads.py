"""Threads that sleep, spin, and wait below a native call, here and in a second interpreter. A fork only sleeps."""
import os
import subprocess
import sys
import threading
import time


def sleeper():
    time.sleep(3600)


def spinner():
    while True:
        pass


def key(lock):
    lock.acquire()


def sorter():
    lock = threading.Lock()
    sorted([lock, lock], key=key)


if len(sys.argv) == 1:
    if os.fork() == 0:
        sleeper()
    subprocess.Popen([sys.executable, __file__, "second"], stdout=subprocess.PIPE).stdout.readline()
for body in (sleeper, sorter, spinner):
    threading.Thread(target=body).start()
time.sleep(0.5)
print("ready", flush=True)
threading.Event().wait()
