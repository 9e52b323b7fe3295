"""Spares the processes that a command starts, such as its workers, the second of importing Scrapy.

Before the command begins, a spare copy of its process is set aside. Each `python -m MODULE` that it
starts is then a fork of that copy. This needs Linux, and tests that pass `popen` go without it.
"""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

NAME = "spare"
_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_ORDER = 1_000_000


def set_aside():
    """Returns in the command's process, and once in each child, with its own `sys.argv`."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not os.fork():
        ours.close()
        _serve(theirs)
        return
    theirs.close()
    # An orphan becomes our child, so that the command can wait for it as for any other.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    subprocess._fork_exec = partial(_start, ours, subprocess._fork_exec)


def _start(spare, start_as_usual, *call):
    command, _, _, _, _, environment, stdin, _, _, stdout, *_ = call
    if command[0] != sys.executable or "-m" not in command or not environment:
        return start_as_usual(*call)
    order = command[command.index("-m") + 1 :], list(map(os.fsdecode, environment))
    socket.send_fds(spare, [json.dumps(order).encode()], [stdin, stdout])
    return int(spare.recv(20))


def _serve(orders):
    name = Path("/proc/self/comm")
    name.write_text(NAME)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (received := socket.recv_fds(orders, _LONGEST_ORDER, 2))[0]:
        order, pipes, *_ = received
        reader, writer = os.pipe()
        if not (parent := os.fork()):
            name.write_text("python")
            if child := os.fork():
                os.write(writer, b"%d" % child)
                os._exit(0)
            orders.close()
            _become(*json.loads(order), pipes)
            return
        os.waitpid(parent, 0)
        orders.send(os.read(reader, 20))
        for descriptor in (*pipes, reader, writer):
            os.close(descriptor)
    os._exit(0)


def _become(arguments, environment, pipes):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, pipe in enumerate(pipes):
        os.dup2(pipe, number)
        os.close(pipe)
    sys.stdin, sys.stdout = (os.fdopen(n, mode, closefd=False) for n, mode in enumerate("rw"))
    os.environ.clear()
    os.environ.update(pair.split("=", 1) for pair in environment)
    sys.argv = arguments
