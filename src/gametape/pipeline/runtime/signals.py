"""Stops a stage's process on SIGTERM, or when its parent process dies."""

import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import psutil

RANKS_DIRECTORY_VARIABLE = "GAMETAPE_RANKS"
"""Names the directory that holds the rendezvous file and the error files of a stage's ranks."""


def install_termination_handlers() -> None:
    """Treat SIGTERM as SIGINT, and stop if DVC or the launcher dies: neither forwards SIGKILL.

    Call this before the slow imports, while the parent process is certain to be alive.
    """
    signal.signal(signal.SIGTERM, _raise_keyboard_interrupt)
    if RANKS_DIRECTORY_VARIABLE in os.environ:
        _watch_parents([psutil.Process()])
    elif "DVC_STAGE" in os.environ:
        # Some shells, such as Debian's sh, remain as a process between DVC and its command.
        _watch_parents(
            [psutil.Process(), *takewhile(_belongs_to_stage, psutil.Process().parents())]
        )


def _belongs_to_stage(process: psutil.Process) -> bool:
    try:
        return process.environ().get("DVC_STAGE") == os.environ["DVC_STAGE"]
    except psutil.Error:
        return False


def _raise_keyboard_interrupt(_signal_number: int, _frame: Any) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # a second signal would abort the cleanup
    raise KeyboardInterrupt


def _watch_parents(processes: Sequence[psutil.Process]) -> None:
    """Start a thread that stops this process when the parent of any of `processes` changes."""
    parent_ids = [process.ppid() for process in processes]

    def poll_parents() -> None:
        with suppress(psutil.NoSuchProcess):
            while [process.ppid() for process in processes] == parent_ids:
                time.sleep(0.1)
        if RANKS_DIRECTORY_VARIABLE in os.environ:
            os._exit(1)  # the launcher's lock is released, so another run may be writing
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=poll_parents, daemon=True).start()
