"""Named reward components and their scale."""
