"""Runs a command at a terminal, types at its hidden prompt, and prints the screen. Arguments: TEXT COMMAND..."""

import os
import pty
import sys
import termios
import time

TEXT, *COMMAND = sys.argv[1:]

child, terminal = pty.fork()
if child == 0:
    # What the command leaves unread would go to the person's shell.
    os.execvp("sh", ["sh", "-c", '"$@"; stty -icanon min 0 time 2; echo "left over: <$(cat)>"', "sh", *COMMAND])

while termios.tcgetattr(terminal)[3] & termios.ECHO:
    time.sleep(0.01)
os.write(terminal, TEXT.encode())
screen = b""
while b">\r\n" not in screen:
    screen += os.read(terminal, 4096)
print(screen.decode())
