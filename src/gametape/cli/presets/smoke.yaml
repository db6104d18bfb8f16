# Runs every stage on a tiny model, to verify an installation.
env: {logged_episodes: 400}
model: {name: EleutherAI/pythia-14m, quantization: none, precision: fp32}
sft:
  fit: {learning_rate: 5.0e-3}
critic:
  heads: {max_steps: 200}
archer:
  heads: {max_steps: 200}
ilql:
  heads: {max_steps: 200}
evaluation: {episodes: 200}
