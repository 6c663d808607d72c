"""The program that a host launches in place of a stdio server. It joins its stdin and stdout to the relay's socket."""

import os
import socket
import sys
import threading


def _forward_stdin(connection: socket.socket) -> None:
    while data := os.read(0, 1 << 16):
        connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


def _main(socket_path: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(socket_path)
        threading.Thread(target=_forward_stdin, args=(connection,), daemon=True).start()
        while data := connection.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _main(sys.argv[1])
