"""Progress bars, shown only on a terminal and after the first second."""

import os
from typing import Any

from tqdm import tqdm


def create_progress_bar(description: str, total: int | None, unit: str) -> "tqdm[Any]":
    hidden = None if os.environ.get("RANK", "0") == "0" else True  # only rank 0 shows a bar
    return tqdm(desc=description, total=total, unit=unit, disable=hidden, leave=False, delay=1.0)
