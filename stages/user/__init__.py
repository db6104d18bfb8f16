"""One entry point per item of `simulated_users`."""
