"""Stage execution: context, tracking, rank processes and resumption."""
