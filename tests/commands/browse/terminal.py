"""Run the browser on a real pseudo-terminal."""

import os
import select
import struct
import subprocess
import time

from tests.support import EMBCLI


class Terminal:
    def __init__(self, *arguments, env=None):
        import fcntl
        import pty
        import termios

        self._leader, self.follower = pty.openpty()
        fcntl.ioctl(self.follower, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        self.modes_before, self.seen = termios.tcgetattr(self.follower), b""
        self.process = subprocess.Popen(
            [*EMBCLI, *map(str, arguments)],
            stdin=self.follower,
            stdout=self.follower,
            stderr=self.follower,
            env={**os.environ, "TERM": "xterm-256color", **(env or {})},
        )

    def type(self, keys):
        os.write(self._leader, keys.encode())

    def wait_for(self, text, seconds=120):
        """Wait until the text is drawn after this call."""
        start, deadline = len(self.seen), time.monotonic() + seconds
        while text.encode() not in self.seen[start:]:
            has_ended = self.process.poll() is not None
            if select.select([self._leader], [], [], 0.1)[0]:
                self.seen += os.read(self._leader, 1 << 16)
            else:
                assert not has_ended, self.seen[start:][-2000:]
            assert time.monotonic() < deadline, self.seen[start:][-2000:]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._leader)
        os.close(self.follower)
