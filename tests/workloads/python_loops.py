"""usage: python_loops.py LIBRARY SPINS. Keeps calling `exchange` of loops.c, which with -1 never returns."""
import ctypes
import sys


def train(exchange, spins):
    print("ready", flush=True)
    for _step in range(10**12):
        exchange(spins)


train(ctypes.CDLL(sys.argv[1]).exchange, ctypes.c_long(int(sys.argv[2])))
