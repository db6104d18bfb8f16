"""One entry point per item of `methods`."""
