"""delay_line.py LINK SECONDS: delays a test host's link to the bridge, in both directions."""

import collections
import fcntl
import os
import select
import struct
import subprocess
import sys
import time

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def tap(name):
    fd = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH", name.encode(), TAP_WITHOUT_HEADER))
    return fd


link, delay = sys.argv[1], float(sys.argv[2])
near, far = tap(f"{link}near"), tap(f"{link}far")
plumbing = f"""link add {link}br up type bridge
link set {link} master {link}br
link set {link}near master {link}br up
link set {link}far master br0 up
"""
subprocess.run(["ip", "-batch", "-"], input=plumbing, text=True, check=True)
if os.fork():
    sys.exit()
packets = collections.deque()
while True:
    pause = max(packets[0][0] - time.monotonic(), 0) if packets else None
    for fd in select.select([near, far], [], [], pause)[0]:
        packets.append((time.monotonic() + delay, near + far - fd, os.read(fd, 65536)))
    while packets and packets[0][0] <= time.monotonic():
        os.write(*packets.popleft()[1:])
