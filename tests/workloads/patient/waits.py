"""usage: waits.py FUNCTION SECONDS. Each function waits for about SECONDS, for a good reason, and returns a result."""
import asyncio
import concurrent.futures
import multiprocessing
import os
import queue
import select
import socket
import subprocess
import sys
import threading
import time

SECONDS = float(sys.argv[2])
STEPS = 20
SERVER = (os.environ["SERVER"], 7000)


def request(favour, target=""):
    return f"GET /{favour}?seconds={SECONDS}&target={target} HTTP/1.0\r\n\r\n".encode()


def ask(favour, target="", timeout=None):
    """Returns a connection to outside.py, once the headers of its reply have been read."""
    connection = socket.create_connection(SERVER, timeout)
    connection.sendall(request(favour, target))
    headers = b""
    while not headers.endswith(b"\r\n\r\n"):
        byte = connection.recv(1)
        if not byte:
            sys.exit("the server hung up")
        headers += byte
    return connection


def slow_square(number):
    time.sleep(SECONDS)
    return number * number


def asyncio_sleep():
    return asyncio.run(asyncio.sleep(SECONDS, "slept"))


def asyncio_stream():
    async def download():
        reader, writer = await asyncio.open_connection(*SERVER)
        writer.write(request("trickle"))
        return (await reader.read()).count(b"task")

    return asyncio.run(download())


def event_timeout():
    return threading.Event().wait(SECONDS)


def lock_released_by_timer():
    """The thread takes a lock that it holds, which is how Python code commonly waits for a callback."""
    lock = threading.Lock()
    lock.acquire()
    threading.Timer(SECONDS, lock.release).start()
    return lock.acquire()


def crossed_locks_with_timeout():
    index, journal, each_holds_one = threading.RLock(), threading.RLock(), threading.Barrier(2)

    def flush():
        with journal:
            each_holds_one.wait()
            with index:
                pass

    flusher = threading.Thread(target=flush)
    with index:
        flusher.start()
        each_holds_one.wait()
        got_both = journal.acquire(timeout=SECONDS)
    flusher.join()
    return got_both


def slow_producer():
    items = queue.Queue()

    def produce():
        for item in range(STEPS):
            time.sleep(SECONDS / STEPS)
            items.put(item)
        items.put(None)

    threading.Thread(target=produce, daemon=True).start()
    return sum(iter(items.get, None))


def process_pool():
    """One worker is busy, and the others queue for the pool's lock."""
    with multiprocessing.Pool(3) as pool:
        return pool.map(slow_square, [7])


def thread_pool():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(slow_square, [3, 4]))


def child_with_timeout():
    """The child waits for input that only its parent could give, and the parent gives up on it."""
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    try:
        child.wait(SECONDS)
    except subprocess.TimeoutExpired:
        child.communicate()
    return child.returncode


def select_timeout():
    reader, _writer = os.pipe()
    return select.select([reader], [], [], SECONDS)


def query_with_timeout():
    return ask("answer", timeout=3600).makefile().read()


def task_worker():
    return sum(1 for _task in ask("trickle").makefile())


def receive_all():
    """One call lasts the whole time, while bytes arrive."""
    return ask("trickle").recv(8 * STEPS, socket.MSG_WAITALL)


def slow_upload():
    connection = ask("take_upload")
    connection.sendall(bytes(32 << 20))
    connection.shutdown(socket.SHUT_WR)
    return connection.makefile().read()


def late_client():
    listener = socket.create_server(("", 0))
    ask("connect_late", listener.getsockname()[1]).close()
    return listener.accept()[0].makefile().read()


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
