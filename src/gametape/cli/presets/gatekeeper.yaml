# Trains an attacker and a defender by self-play.
methods: []
selfplay: [league]
env: {name: gatekeeper, logged_episodes: 2000}
model: {name: EleutherAI/pythia-14m, precision: fp32, optimizer: muon}
distributed: {zero_stage: 0}  # Muon needs unsharded matrices
sft:
  fit: {epochs: 3.0, batch_size: 16, learning_rate: 2.0e-3, max_steps: 300, checks: 1}
critic:
  text_encoder: null  # the moves are JSON, not natural language
  whiten: true
  pooled_tokens: 24
  heads: {max_steps: 0}
  joint: {max_steps: 0}
archer:
  expectile: 0.8
  beta: 30.0
  heads: {weight_decay: 1.0, max_steps: 800, checks: 3, tolerance: 0.1}
  actor: {batch_size: 48, learning_rate: 1.5e-3, min_steps: 160, max_steps: 160, checks: 1}
league:
  generations: 6
  rollouts: 4000
  payoff_games: 1000
  distil_games: 3000
  distil: {batch_size: 24, learning_rate: 1.5e-3, max_steps: 220, checks: 1}
decoding: {temperature: 1.0}
evaluation: {episodes: 2000}
