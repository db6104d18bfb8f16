"""A lock across machines, built on the registry's only atomic operation: creating a model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mlflow import MlflowException

# The holder makes only a few requests, so a lock that is held this long was left by a crash.
STALE_LOCK_SECONDS = 60.0
POLL_INTERVAL_SECONDS = 0.1


@contextmanager
def lock_registered_model(client: Any, model_name: str) -> Iterator[None]:
    """Hold the lock on `model_name` by creating the registered model `NAME.lock`."""
    lock_name = f"{model_name}.lock"
    last_creation_timestamp, first_seen_time = None, time.monotonic()
    while True:
        try:
            client.create_registered_model(lock_name, description="A promotion is in progress.")
            break
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        with suppress(MlflowException):  # the holder may have released it
            creation_timestamp = client.get_registered_model(lock_name).creation_timestamp
            # The age is measured locally, because the server's clock may differ.
            if creation_timestamp != last_creation_timestamp:
                last_creation_timestamp, first_seen_time = creation_timestamp, time.monotonic()
            elif time.monotonic() - first_seen_time > STALE_LOCK_SECONDS:
                client.delete_registered_model(lock_name)
        time.sleep(POLL_INTERVAL_SECONDS)
    try:
        yield
    finally:
        client.delete_registered_model(lock_name)
