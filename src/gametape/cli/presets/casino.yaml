# The worked example of docs/examples.md: free-text negotiations and no simulator, sized for a CPU.
methods: [archer]
data: {path: data/casino.jsonl}
env: {name: null}
model: {name: distilbert/distilgpt2, quantization: none}
sft:
  fit: {batch_size: 8, learning_rate: 3.0e-3, max_steps: 60, checks: 1}
critic:
  text_encoder: null  # this example uses the critic adapter alone
  pooled_tokens: 16
  earlier_turns: 0.05
  heads: {learning_rate: 3.0e-4, weight_decay: 3.0, max_steps: 500, checks: 1, tolerance: 0.2}
  joint: {max_steps: 0}
archer:
  expectile: 0.7
  beta: 3.0
  heads: {learning_rate: 2.0e-4, max_steps: 600}
  actor: {batch_size: 8, max_steps: 60, checks: 1}
decoding: {max_new_tokens: 64}
evaluation: {offline_turns: 700}
