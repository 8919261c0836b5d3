"""Starts the programs that the package holds, such as nntrain."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Becomes the program of the name that it was started under."""
    program = Path(__file__).parent / "bin" / Path(sys.argv[0]).name
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, [program.name, *sys.argv[1:]])
