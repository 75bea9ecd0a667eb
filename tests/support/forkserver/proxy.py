"""Has the server run a command with this process's variables, folder and streams, and ends as that command does."""

import marshal
import os
import signal
import socket
import sys

server, pid_file = map(int, sys.argv[1:3])
ours, theirs = socket.socketpair()
given = [theirs.detach(), pid_file, 0, 1, 2]
socket.send_fds(socket.socket(fileno=server), [b"."], given)
for fd in given:
    os.close(fd)
ours.sendall(marshal.dumps((sys.argv[3:], dict(os.environ), os.getcwd())))

status = int(ours.recv(16))
if status < 0:
    if status != -signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
os._exit(status)
