# Kuhn poker by self-play. It needs the `games` extra.
methods: []
selfplay: [league]
env: {name: kuhn, logged_episodes: 2000}
model: {name: EleutherAI/pythia-14m, precision: fp32, optimizer: muon}
distributed: {zero_stage: 0}  # Muon needs unsharded matrices
sft:
  fit: {epochs: 8.0, batch_size: 64, learning_rate: 1.0e-3, max_steps: 150, checks: 1}
critic:
  heads: {epochs: 100.0, weight_decay: 0.0, checks: 1, tolerance: 1.0}
  joint: {max_steps: 0}
archer:
  beta: 100.0
  heads: {epochs: 300.0, weight_decay: 0.0, checks: 1, tolerance: 1.0}
  actor: {batch_size: 128, learning_rate: 1.0e-3, min_steps: 120, max_steps: 120, checks: 1}
league:
  generations: 20
  rollouts: 16000
  payoff_games: 3000
  distil_games: 40000
  distil: {epochs: 20.0, batch_size: 2048, learning_rate: 1.0e-3, max_steps: 300, checks: 1}
decoding: {temperature: 1.0}
evaluation: {episodes: 20000}
