"""Starts real servers on loopback."""

import socket
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import psutil

from gametape.pipeline.runtime.environment import get_activated_environment

STARTUP_TIMEOUT_SECONDS = 180


def find_free_port():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        return bound_socket.getsockname()[1]


@contextmanager
def serving(command, port, directory, **variables):
    """Run `command` in `directory`, yield once it responds, and kill its process tree on exit."""
    environment = (
        get_activated_environment() | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | variables
    )
    with psutil.Popen([*command, "--port", str(port)], cwd=directory, env=environment) as server:
        try:
            deadline = server.create_time() + STARTUP_TIMEOUT_SECONDS
            while server.poll() is None and time.time() < deadline:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=10):
                    break
                time.sleep(0.25)
            yield server
        finally:
            processes = [*server.children(recursive=True), server] if server.poll() is None else []
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(processes, timeout=5)


def tracking_server(directory, port):
    store = ["--backend-store-uri", f"sqlite:///{directory}/server.db"]
    options = ["--host", "127.0.0.1", "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    return serving(["mlflow", "server", *store, *options], port, directory)
