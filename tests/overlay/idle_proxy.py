"""idle_proxy.py PORT HOST HOST_PORT SECONDS: relays in the background, and closes idle connections
as a service mesh does. Its own packets bear the mark 7."""

import os
import select
import socket
import sys
import threading


def relay(near):
    with near, socket.socket() as far:
        far.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 7)
        far.connect((sys.argv[2], int(sys.argv[3])))
        while ready := select.select([near, far], [], [], float(sys.argv[4]))[0]:
            if not (data := ready[0].recv(65536)):
                break
            (far if ready[0] is near else near).sendall(data)


listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
if os.fork() == 0:
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0],)).start()
