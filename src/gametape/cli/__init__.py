"""One module per command. Only the invoked one is imported, which keeps start-up fast."""
