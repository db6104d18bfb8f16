# ILQL configured like trlx's example: one small shared trunk from scratch, and 200 steps in total.
methods: [ilql]
data: {validation_share: 0.0, test_share: 0.0}
env: {name: randomwalks, options: {separator: ""}, logged_episodes: 1000}
model:
  name: null
  config: {model_type: gpt2, n_layer: 6, n_embd: 144, n_head: 12, n_positions: 32}
  quantization: none
  tuning: full
distributed: {zero_stage: 0}  # Muon needs unsharded matrices
sft:
  fit: {max_steps: 0}
critic:
  heads: {max_steps: 0}
  joint: {max_steps: 0}
ilql:
  expectile: 0.99
  polyak_rate: 0.3
  reply_lambda: 0.5
  trunk: shared
  heads: {max_steps: 0}
  joint: {epochs: 100.0, batch_size: 100, learning_rate: 3.0e-3, max_steps: 200}
  guidance: {beta: 30.0, min_p: 0.05}
  other_betas: []
  distil: {max_steps: 0}
evaluation: {episodes: 20, tuning_episodes: 20}
