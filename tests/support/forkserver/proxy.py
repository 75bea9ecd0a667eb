"""Has the server run a command with this process's variables, folder, streams and mounts, and ends as it does.

Its arguments are the server's address, a file for the fork's pid, and the command.
"""

# The `socket` and `signal` that wrap these would double this program's time.
import _signal
import _socket
import marshal
import os
import sys

NUMBER_BYTES = 8

address, pid_file, *command = sys.argv[1:]
server = _socket.socket(_socket.AF_UNIX)
server.connect(address)
passed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in (0, 1, 2, os.open("/proc/self/ns/mnt", os.O_RDONLY)))
server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, passed)])
os.closerange(0, 3)
server.sendall(marshal.dumps((command, dict(os.environ), os.getcwd())))

pid = int(server.recv(NUMBER_BYTES))
for number in (_signal.SIGINT, _signal.SIGTERM):
    _signal.signal(number, lambda number, _: os.kill(pid, number))
with open(pid_file, "w") as file:
    print(pid, file=file)

status = int(server.recv(NUMBER_BYTES))
if status < 0:
    if status != -_signal.SIGKILL:
        _signal.signal(-status, _signal.SIG_DFL)
    os.kill(os.getpid(), -status)
os._exit(status)
