"""The bodies of the DVC stages: one module per stage, each with a `run_stage` function.

A project's `stages/` imports only those functions and `startup.initialize_process`, so they are a
stable interface. Do not add a module that imports several stages: fingerprints follow every import
statement, so an edit to one stage would rerun the others.
"""
