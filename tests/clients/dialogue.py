"""Runs a command at a terminal, plays a script to it, and prints the screen. Arguments: SCRIPT COMMAND...

The script is a JSON list of steps. {"see": TEXT} waits for that text, after the last that was seen. {"type": KEYS} types
once a line is being read, {"press": KEYS} types at once, and {"run": [...]} runs another command to its end.
"""

import json
import os
import pty
import select
import subprocess
import sys
import termios
import time

PATIENCE = 60

SCRIPT, *COMMAND = sys.argv[1:]

child, terminal = pty.fork()
if child == 0:
    os.execve(COMMAND[0], COMMAND, {**os.environ, "TERM": "xterm"})

screen, seen = b"", 0


def read(what):
    """Gives whether the command is still there."""
    global screen
    if time.monotonic() > deadline:
        sys.exit(f"gave up waiting for {what}:\n{screen.decode()}")
    try:
        more = os.read(terminal, 4096) if select.select([terminal], [], [], 0.01)[0] else None
    except OSError:
        return False
    screen += more or b""
    return more != b""


for step in json.loads(SCRIPT):
    deadline = time.monotonic() + PATIENCE
    if "see" in step:
        text = step["see"].encode()
        while text not in screen[seen:]:
            if not read(step):
                sys.exit(f"it ended before {step}:\n{screen.decode()}")
        seen = screen.index(text, seen) + len(text)
    elif "run" in step:
        subprocess.run(step["run"], check=True, stdout=subprocess.DEVNULL)
    else:
        while "type" in step and termios.tcgetattr(terminal)[3] & termios.ICANON:
            read(step)
        os.write(terminal, (step.get("type") or step["press"]).encode())

while read("the end"):
    pass
print(screen.decode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
