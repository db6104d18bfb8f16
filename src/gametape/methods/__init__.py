"""The training methods. Each defines objectives for the shared training loop."""
