"""usage: outside.py. What the patient jobs wait for: a slow server, and the other end of their locks and FIFOs.

GET /FAVOUR?seconds=N&target=T calls the method FAVOUR, which takes N seconds. It listens on every address and acts on
any path, so run it only inside a lab's private network.
"""
import ctypes
import fcntl
import os
import signal
import socket
import sqlite3
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

STEPS = 20


class Favours(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.seconds, self.target = float(query["seconds"]), query.get("target")
        getattr(self, url.path[1:])()

    def reply(self, length):
        self.send_response(200)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def let_the_job_wait(self):
        self.reply(0)
        time.sleep(self.seconds)

    def answer(self):
        time.sleep(self.seconds)
        self.reply(7)
        self.wfile.write(b"answer\n")

    def trickle(self):
        self.reply(8 * STEPS)
        for step in range(STEPS):
            time.sleep(self.seconds / STEPS)
            self.wfile.write(b"task %02d\n" % step)

    def take_upload(self):
        self.reply(0)
        size = 0
        for _ in range(STEPS):
            time.sleep(self.seconds / STEPS)
            size += len(self.rfile.read(1 << 17))
        size += len(self.rfile.read())
        self.wfile.write(b"%d bytes\n" % size)

    def connect_late(self):
        self.let_the_job_wait()
        with socket.create_connection((self.client_address[0], int(self.target))) as job:
            job.sendall(b"answer\n")

    def hold_flock(self):
        with open(self.target, "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.let_the_job_wait()

    def hold_database(self):
        database = sqlite3.connect(self.target, isolation_level=None)
        database.execute("begin exclusive")
        database.execute("create table results as select 'answer'")
        self.let_the_job_wait()
        database.execute("commit")
        database.close()

    def write_late(self):
        self.reply(0)
        with open(self.target, "a") as file:
            time.sleep(self.seconds)
            file.write("answer\n")

    def open_late(self):
        self.let_the_job_wait()
        with open(self.target, "a") as file:
            file.write("answer\n")

    def signal_late(self):
        job = os.pidfd_open(int(self.target))
        self.let_the_job_wait()
        signal.pidfd_send_signal(job, signal.SIGUSR1)

    def post_late(self):
        libc = ctypes.CDLL(None)
        libc.sem_open.restype = ctypes.c_void_p
        semaphore = ctypes.c_void_p(libc.sem_open(self.target.encode(), os.O_CREAT, 0o600, 0))
        self.let_the_job_wait()
        libc.sem_post(semaphore)
        libc.sem_unlink(self.target.encode())


class Server(ThreadingHTTPServer):
    # All the jobs start at once.
    request_queue_size = 128


server = Server(("", 7000), Favours)
# The parent returns once the port is open. The child ends with the lab.
if os.fork() == 0:
    server.serve_forever()
