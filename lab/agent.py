"""Process 1 of a guest: runs the commands that the host sends, and reports what they do.

Both directions carry one JSON object a line, on a virtio serial port.
"""

import json
import os
import selectors
import signal
import time
from typing import Any

PORT = "/dev/vport0p1"
CANNOT_RUN = 127


class Agent:
    def __init__(self, port: int) -> None:
        self.port = port
        self.requests = b""
        self.jobs: dict[int, int] = {}  # job number by process ID
        self.selector = selectors.DefaultSelector()
        self.selector.register(port, selectors.EVENT_READ)
        self.child_ended, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.selector.register(self.child_ended, selectors.EVENT_READ)
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def tell(self, **message: object) -> None:
        line = json.dumps(message).encode() + b"\n"
        while line:
            line = line[os.write(self.port, line):]

    def start(self, request: dict[str, Any]) -> None:
        pipes = {stream: os.pipe() for stream in (1, 2)}
        pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                for stream, (_, writer) in pipes.items():
                    os.dup2(writer, stream)
                for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(ignored_by_python, signal.SIG_DFL)
                os.chdir(request["cwd"])
                os.execvpe(request["argv"][0], request["argv"], request["env"])
            except OSError as error:
                os.write(2, f"lab: cannot run {request['argv'][0]}: {error.strerror}\n".encode())
            finally:
                os._exit(CANNOT_RUN)
        self.jobs[pid] = request["job"]
        for stream, (reader, writer) in pipes.items():
            os.close(writer)
            os.set_blocking(reader, False)
            self.selector.register(reader, selectors.EVENT_READ, (request["job"], stream))

    def read_requests(self) -> None:
        *lines, self.requests = (self.requests + os.read(self.port, 1 << 16)).split(b"\n")
        for request in map(json.loads, lines):
            if "argv" in request:
                self.start(request)
            for pid, job in self.jobs.items():
                if job == request["job"] and "signal" in request:
                    os.kill(-pid if os.getpgid(pid) == pid else pid, request["signal"])

    def forward(self, key: selectors.SelectorKey) -> None:
        try:
            data = os.read(key.fd, 1 << 16)  # a whole pipe
        except BlockingIOError:
            return
        if data:
            self.tell(job=key.data[0], stream=key.data[1], data=data.decode("latin-1"))
        else:
            self.selector.unregister(key.fd)
            os.close(key.fd)

    def reap(self) -> None:
        os.read(self.child_ended, 4096)
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if pid == 0:
                return
            if pid not in self.jobs:
                continue  # an orphan
            job = self.jobs.pop(pid)
            for key in list(self.selector.get_map().values()):
                if key.data and key.data[0] == job:
                    self.forward(key)
            code = os.waitstatus_to_exitcode(status)
            self.tell(job=job, status=code if code >= 0 else 128 - code)

    def serve(self) -> None:
        while True:
            key, _ = self.selector.select()[0]
            if key.fd == self.port:
                self.read_requests()
            elif key.fd == self.child_ended:
                self.reap()
            else:
                self.forward(key)


if __name__ == "__main__":
    while not os.path.exists(PORT):
        time.sleep(0.05)
    agent = Agent(os.open(PORT, os.O_RDWR))
    agent.tell(ready=True)
    agent.serve()
