"""Runs a training stage's command once per rank, and stops all ranks when one fails."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import torch

from gametape.errors import GametapeError
from gametape.pipeline.runtime.signals import RANKS_DIRECTORY_VARIABLE
from gametape.training.settings import DistributedSettings

INTERRUPTED_STATUS = 130
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


def is_rank() -> bool:
    """Return whether `launch_ranks` or Accelerate's launcher started this process."""
    return "LOCAL_RANK" in os.environ


def get_process_count(settings: DistributedSettings) -> int:
    gpu_count = torch.cuda.device_count()
    count = max(gpu_count, 1) if settings.processes == "auto" else settings.processes
    if count > gpu_count > 0:
        raise GametapeError(
            f"distributed.processes is {count}, but this machine has {gpu_count} GPUs"
        )
    return count


def launch_ranks(settings: DistributedSettings) -> None:
    """Run this process's command once per rank, and wait for the ranks to exit."""
    arguments = sys.orig_argv[1:]
    if settings.accelerate_config:
        launcher = ["-m", "accelerate.commands.launch", "--config_file", settings.accelerate_config]
        _run_processes([*map(str, launcher), *arguments], [{}], None)
        return
    count = get_process_count(settings)
    threads = os.environ.get("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // count)))
    with tempfile.TemporaryDirectory() as directory:
        common_variables = {RANKS_DIRECTORY_VARIABLE: directory, "OMP_NUM_THREADS": threads}
        environments = [common_variables | get_rank_variables(i, count) for i in range(count)]
        _run_processes(arguments, environments, Path(directory))


def get_rank_variables(rank: int, world_size: int) -> dict[str, str]:
    """Return the environment variables of a single-machine rank, which listens on loopback only."""
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(world_size)),
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), LOOPBACK_INTERFACE),
    }


def get_rendezvous_uri() -> str:
    """Return a file URI where possible, because PyTorch's TCP store listens on every interface."""
    directory = os.environ.get(RANKS_DIRECTORY_VARIABLE)
    return Path(directory, "rendezvous").as_uri() if directory else "env://"


@contextmanager
def report_rank_errors() -> Iterator[None]:
    """Exit the process after the block. Any error goes to a file for `launch_ranks` to report."""
    try:
        yield
    except SystemExit as exit_request:
        if exit_request.code:
            raise
    except (Exception, KeyboardInterrupt) as error:
        if RANKS_DIRECTORY_VARIABLE not in os.environ:
            raise
        if isinstance(error, KeyboardInterrupt):
            exit_immediately(INTERRUPTED_STATUS)
        message = f"rank {os.environ['RANK']} failed:\n{traceback.format_exc()}"
        path = Path(os.environ[RANKS_DIRECTORY_VARIABLE], f"{time.monotonic_ns():020}.error")
        path.write_text(str(error) if isinstance(error, GametapeError) else message, "utf-8")
        exit_immediately(1)
    exit_immediately(0)


def exit_immediately(status: int) -> NoReturn:
    """Skip interpreter shutdown, which can abort in gloo's threads or wait for other ranks."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _run_processes(
    arguments: Sequence[str], environments: Sequence[Mapping[str, str]], directory: Path | None
) -> None:
    with ExitStack() as stack:
        ranks: list[subprocess.Popen[bytes]] = []
        for variables in environments:
            process = subprocess.Popen(
                [sys.executable, *arguments], env={**os.environ, **variables}
            )
            ranks.append(stack.enter_context(process))
            # Accelerate's launcher, which has no `directory`, needs time to stop its ranks.
            stack.callback(process.kill if directory else process.terminate)
        try:
            statuses = _wait_for_ranks(ranks)
        except KeyboardInterrupt:
            for process in ranks:
                process.terminate()  # the rank writes a checkpoint before it exits
            _wait_for_ranks(ranks)
            raise
    if INTERRUPTED_STATUS in statuses:
        raise KeyboardInterrupt
    if any(statuses):
        raise GametapeError(_describe_failure(statuses, directory))


def _wait_for_ranks(ranks: Sequence[subprocess.Popen[bytes]]) -> list[int | None]:
    """Wait until one rank has failed or all have exited, and return their exit statuses."""
    while not any(statuses := [rank.poll() for rank in ranks]) and None in statuses:
        time.sleep(0.05)
    if None in statuses:
        time.sleep(1)  # a rank can fail because another died, before that exit is observable
    return [rank.poll() for rank in ranks]


def _describe_failure(statuses: Sequence[int | None], directory: Path | None) -> str:
    for rank, status in enumerate(statuses):
        if status and status < 0:
            message = f"rank {rank} was killed by {signal.Signals(-status).name}"
            if status == -signal.SIGKILL:
                message += "; if memory ran out, lower cache_gb or model.micro_batch_tokens"
            return message
    with suppress(ValueError):  # the files are named by time, and the first error is the cause
        return min(directory.glob("*.error") if directory else ()).read_text("utf-8")
    return "a rank failed; its error is above"
