# The values in the params.yaml of gametape 0.1.0, which listed every setting.
seed: 0
methods: [archer, ilql, filtered_sft]
selfplay: []
simulated_users: []
data:
  path: null
  outcomes: null
  fields: {}
  roles: {}
  reward_per: null
  redact: true
  max_episodes: null
  validation_share: 0.1
  test_share: 0.1
env:
  name: helpdesk
  options: {}
  logged_episodes: 4000
  log_seed: 2
rewards:
  gamma: 1.0
  components:
    outcome:
      source: logged
      weight: 1.0
      clip: null
      cache: false
      options: {}
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: null
  config: null
  quantization: nf4
  precision: auto
  max_tokens: 4096
  micro_batch_tokens: 1024
  activation_checkpointing: false
  tuning: lora
  optimizer: auto
  lora: {rank: 8, alpha: 16, dropout: 0.0}
  virtual_tokens: 16
distributed: {processes: auto, zero_stage: 2, offload_optimizer: false, accelerate_config: null, 
    deepspeed_config: null}
checkpoints: {minutes: 5.0}
sft:
  top_share: null
  fit: {epochs: 1.0, batch_size: 64, learning_rate: 0.001, weight_decay: 0.0, min_steps: 40, 
      min_batch_size: 1, max_steps: null, checks: 5, tolerance: 0.03}
critic:
  hidden: 128
  whiten: false
  pooled_tokens: 0
  earlier_turns: 1.0
  cache_gb: 4.0
  heads: {epochs: 800.0, batch_size: 512, learning_rate: 0.001, weight_decay: 10.0, min_steps: 1, 
      min_batch_size: 1, max_steps: 1200, checks: 20, tolerance: 0.03}
  joint: {epochs: 1.0, batch_size: 64, learning_rate: 0.0001, weight_decay: 0.0, min_steps: 20, 
      min_batch_size: 1, max_steps: null, checks: 5, tolerance: 0.03}
archer:
  expectile: 0.98
  polyak_rate: 0.05
  polyak_interval: 1
  encoder: null
  embeddings: null
  actor_loss: awr
  beta: 20.0
  weight_cap: 20.0
  samples: 4
  kl_weight: 0.02
  best_of: null
  cache_gb: 4.0
  heads: {epochs: 2400.0, batch_size: 512, learning_rate: 0.001, weight_decay: 10.0, min_steps: 1, 
      min_batch_size: 1, max_steps: 2400, checks: 20, tolerance: 0.03}
  joint: {epochs: 1.0, batch_size: 64, learning_rate: 0.0001, weight_decay: 0.0, min_steps: 20, 
      min_batch_size: 1, max_steps: 0, checks: 5, tolerance: 0.03}
  actor: {epochs: 1.0, batch_size: 32, learning_rate: 0.001, weight_decay: 0.0, min_steps: 100, 
      min_batch_size: 16, max_steps: null, checks: 5, tolerance: 0.05}
  online: {rounds: 0, warm_up_rounds: 2, rollouts: 128, replayed: 256, buffer_episodes: 10000, 
      critic_steps: 50, actor_steps: 3, actor_learning_rate: 0.0003, checks: 5}
ilql:
  expectile: 0.97
  polyak_rate: 0.05
  polyak_interval: 1
  reply_lambda: 1.0
  discount: turn
  trunk: separate
  awac: {weight: 1.0, beta: 0.0, cap: 20.0}
  cql_weight: 0.01
  q_heads: 2
  hidden: 128
  whiten: false
  rank: 32
  cache_gb: 4.0
  heads: {epochs: 1500.0, batch_size: 256, learning_rate: 0.005, weight_decay: 0.0, min_steps: 1, 
      min_batch_size: 1, max_steps: 2000, checks: 20, tolerance: 0.03}
  joint: {epochs: 1.0, batch_size: 64, learning_rate: 0.0001, weight_decay: 0.0, min_steps: 20, 
      min_batch_size: 1, max_steps: 0, checks: 5, tolerance: 0.03}
  guidance: {beta: 32.0, top_k: 8, min_p: 0.01}
  other_betas: [8.0, 128.0]
  distil: {epochs: 1.0, batch_size: 32, learning_rate: 0.001, weight_decay: 0.0, min_steps: 100, 
      min_batch_size: 16, max_steps: null, checks: 5, tolerance: 0.05}
mc:
  trunk: separate
  awac: {weight: 1.0, beta: 0.0, cap: 20.0}
  cql_weight: 0.01
  q_heads: 2
  hidden: 128
  whiten: false
  rank: 32
  cache_gb: 4.0
  heads: {epochs: 1500.0, batch_size: 256, learning_rate: 0.005, weight_decay: 0.0, min_steps: 1, 
      min_batch_size: 1, max_steps: 2000, checks: 20, tolerance: 0.03}
  joint: {epochs: 1.0, batch_size: 64, learning_rate: 0.0001, weight_decay: 0.0, min_steps: 20, 
      min_batch_size: 1, max_steps: 0, checks: 5, tolerance: 0.03}
  guidance: {beta: 32.0, top_k: 8, min_p: 0.01}
  other_betas: [8.0, 128.0]
  distil: {epochs: 1.0, batch_size: 32, learning_rate: 0.001, weight_decay: 0.0, min_steps: 100, 
      min_batch_size: 16, max_steps: null, checks: 5, tolerance: 0.05}
filtered_sft:
  top_share: 0.2
  other_top_shares: []
  fit: {epochs: 2.0, batch_size: 64, learning_rate: 0.001, weight_decay: 0.0, min_steps: 20, 
      min_batch_size: 1, max_steps: null, checks: 5, tolerance: 0.03}
league:
  generations: 12
  method: archer
  draw: equilibrium
  opponents: {}
  rollouts: 4000
  exploration: 0.5
  payoff_games: 500
  most_invalid: 0.2
  distil_games: 8000
  distil: {epochs: 2.0, batch_size: 64, learning_rate: 0.001, weight_decay: 0.0, min_steps: 100, 
      min_batch_size: 1, max_steps: null, checks: 5, tolerance: 0.03}
decoding:
  temperature: 0.0
  top_k: null
  max_new_tokens: null
  stop: []
  allowed_tokens: null
evaluation: {episodes: 1000, tuning_episodes: 500, offline_turns: 2000, simulated_episodes: 200, 
    track_report: false}
user_clone: {epochs: 1.0, batch_size: 64, learning_rate: 0.001, weight_decay: 0.0, min_steps: 40, 
    min_batch_size: 1, max_steps: null, checks: 5, tolerance: 0.03}
user_endpoint: null
promote: {model_name: gametape}
