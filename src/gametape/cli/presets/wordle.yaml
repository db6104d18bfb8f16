# A small model from scratch, one token per letter. Set env.options.words to a word list.
methods: [ilql, archer, mc, filtered_sft]
data: {validation_share: 0.005, test_share: 0.005}
env: {name: wordle, options: {separator: ""}, logged_episodes: 500000}
model:
  name: null
  config:
    model_type: gpt2
    n_layer: 4
    n_embd: 192
    n_head: 6
    n_positions: 128
    activation_function: relu
    tie_word_embeddings: false
  quantization: none
  micro_batch_tokens: 4096
  tuning: full
distributed: {zero_stage: 0}  # Muon needs unsharded matrices
sft:
  top_share: 0.5
  fit: {epochs: 2.0, batch_size: 128, learning_rate: 3.0e-3, max_steps: 3800}
critic:
  hidden: 256
  cache_gb: 0.1
  heads: {max_steps: 300, weight_decay: 0.0, checks: 5}
  joint: {max_steps: 0}
archer:
  expectile: 0.9
  beta: 8.0
  best_of: 8
  cache_gb: 0.6
  heads: {max_steps: 3000, weight_decay: 0.0, checks: 5, tolerance: 0.1}
  actor: {batch_size: 256, learning_rate: 3.0e-4, max_steps: 250, tolerance: 0.2}
ilql:
  expectile: 0.7
  reply_lambda: 0.0
  hidden: 256
  cache_gb: 2.0
  heads: {batch_size: 384, learning_rate: 2.0e-3, max_steps: 3000, checks: 5, tolerance: 0.1}
  guidance: {beta: 8.0, top_k: 12, min_p: 0.02}
  other_betas: [2.0, 4.0, 16.0, 32.0]
  distil: {batch_size: 256, learning_rate: 2.0e-4, max_steps: 60}
mc:
  hidden: 256
  cache_gb: 0.8
  heads: {learning_rate: 2.0e-3, max_steps: 2000, checks: 5, tolerance: 0.1}
  guidance: {beta: 8.0, top_k: 12, min_p: 0.02}
  other_betas: [2.0, 4.0, 16.0, 32.0]
  distil: {batch_size: 256, learning_rate: 2.0e-4, max_steps: 60}
filtered_sft:
  top_share: 0.15
  fit: {batch_size: 128, learning_rate: 5.0e-4, max_steps: 900, checks: 2}
evaluation: {tuning_episodes: 1000}
