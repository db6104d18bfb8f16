"""Times a project's commands and servers, and stands in for a remote model. All on loopback."""

import json
import os
import shlex
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.request import urlopen

import psutil
from projects import Project


def time_command(project: Project, *command: str, said: str = "") -> dict[str, float]:
    start, pipes = time.perf_counter(), {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    process = subprocess.Popen(command, text=True, **pipes, **project.subprocess_options)
    process.stdin.write(said)
    process.stdin.close()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {command} failed")
    return get_elapsed_time(start) | {"peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2)}


def get_elapsed_time(start: float) -> dict[str, float]:
    return {"seconds": round(time.perf_counter() - start, 2)}


@contextmanager
def run_server(project: Project, command: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"http://127.0.0.1:{(port := probe.getsockname()[1])}"
    arguments = [*shlex.split(command), "--port", str(port)]
    with psutil.Popen(arguments, stdout=subprocess.DEVNULL, **project.subprocess_options) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urlopen(f"{address}/health"):
                    break
                time.sleep(0.05)
            yield address
        finally:
            for process in [*server.children(recursive=True), server]:
                process.kill()


@contextmanager
def run_mock_endpoint(reply: str) -> Iterator[str]:
    """The address of a chat endpoint that says this at once, so that only its caller is timed."""
    body = json.dumps({"choices": [{"message": {"content": reply}}]}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
