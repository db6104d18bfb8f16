# `check` writes one file per stage under outputs/inputs, with the hashes of the code, logs and
# base model that the stage uses. Depending on that file reruns a stage when any of them changes.
# It also writes params.resolved.yaml: params.yaml merged over the defaults. Each stage depends on
# the sections of that file that it reads.
stages:
  check:
    cmd: python -m stages.check
    always_changed: true
    outs:
    - outputs/inputs
    - params.resolved.yaml: {cache: false}

  trajectories:
    cmd: python -m stages.trajectories
    deps: [outputs/inputs/trajectories.json]
    params:
    - params.resolved.yaml: [data, env]
    outs: [outputs/trajectories/episodes]
    metrics: [outputs/trajectories/metrics.json]

  rewards:
    cmd: python -m stages.rewards
    deps: [outputs/inputs/rewards.json, outputs/trajectories/episodes]
    params:
    - params.resolved.yaml: [data, rewards]
    outs: [outputs/rewards/episodes, outputs/rewards/fitted]
    metrics: [outputs/rewards/metrics.json]

  tokenize:
    cmd: python -m stages.tokenize
    deps: [outputs/inputs/tokenize.json, outputs/rewards/episodes]
    params:
    - params.resolved.yaml:
      - model.name
      - model.revision
      - model.config
      - model.max_tokens
      - model.tuning
      - model.virtual_tokens
    outs: [outputs/tokenize/turns]
    metrics: [outputs/tokenize/metrics.json]

  sft:
    cmd: python -m stages.sft
    deps: [outputs/inputs/sft.json, outputs/tokenize/turns]
    params:
    - params.resolved.yaml: [seed, model, distributed, sft]
    outs: [outputs/sft/model]
    metrics: [outputs/sft/metrics.json]
    plots:
    - outputs/sft/curves: {x: step, y: loss}

  critic:
    cmd: python -m stages.critic
    deps:
    - outputs/inputs/critic.json
    - outputs/rewards/episodes
    - outputs/rewards/fitted
    - outputs/tokenize/turns
    - outputs/sft/model
    params:
    - params.resolved.yaml: [seed, model, distributed, critic]
    outs: [outputs/critic/model, outputs/critic/embeddings.safetensors]
    metrics: [outputs/critic/metrics.json]
    plots:
    - outputs/critic/curves: {x: step, y: loss}

  train:
    foreach: ${methods}
    do:
      cmd: python -m stages.train.${item}
      deps:
      - outputs/inputs/train_${item}.json
      - outputs/rewards/episodes
      - outputs/rewards/fitted
      - outputs/tokenize/turns
      - outputs/sft/model
      - outputs/critic/model
      - outputs/critic/embeddings.safetensors
      params:
      - params.resolved.yaml: [seed, model, distributed, "${item}"]
      outs: ["outputs/train/${item}/model"]
      metrics: ["outputs/train/${item}/metrics.json"]
      plots:
      - outputs/train/${item}/curves: {x: step, y: loss}

  selfplay:
    foreach: ${selfplay}
    do:
      cmd: python -m stages.selfplay.league
      deps:
      - outputs/inputs/selfplay.json
      - outputs/rewards/fitted
      - outputs/tokenize/turns
      - outputs/sft/model
      params:
      - params.resolved.yaml: [seed, model, distributed, env, rewards, league, critic, archer, ilql]
      outs: [outputs/selfplay/pool, outputs/train/selfplay]
      metrics: [outputs/selfplay/metrics.json]
      plots:
      - outputs/selfplay/curves: {x: generation, y: value}
      - outputs/selfplay/payoffs: {template: stages/selfplay/payoffs.json, x: column, y: row}

  user:
    foreach: ${simulated_users}
    do:
      cmd: python -m stages.user.${item}
      deps: ["outputs/inputs/user_${item}.json", outputs/rewards/episodes]
      params:
      - params.resolved.yaml: [seed, model, distributed, "user_${item}"]
      outs: ["outputs/train/user_${item}"]

  export_sft:
    cmd: python -m stages.export sft
    deps: [outputs/inputs/export.json, outputs/sft/model]
    params:
    - params.resolved.yaml: [decoding]
    outs: [outputs/export/sft]

  export:
    foreach: ${methods}
    do:
      cmd: python -m stages.export ${item}
      deps: [outputs/inputs/export.json, "outputs/train/${item}/model"]
      params:
      - params.resolved.yaml: [decoding]
      outs: ["outputs/export/${item}"]

  export_roles:
    foreach: ${selfplay}
    do:
      cmd: python -m stages.selfplay.export
      deps: [outputs/inputs/export_roles.json, outputs/train/selfplay]
      params:
      - params.resolved.yaml: [decoding]
      outs: [outputs/export/selfplay]

  evaluate:
    cmd: python -m stages.evaluate
    deps:
    - outputs/inputs/evaluate.json
    - outputs/rewards/episodes
    - outputs/rewards/fitted
    - outputs/sft/curves
    - outputs/critic
    - outputs/train
    - outputs/export
    params:
    - params.resolved.yaml: [seed, methods, selfplay, simulated_users, env, rewards, evaluation]
    outs: [outputs/evaluation/report.html]
    metrics: [outputs/evaluation/metrics.json, outputs/evaluation/critic.json]
    plots:
    - outputs/evaluation/returns.json: {template: bar_horizontal, x: return, y: policy}

  promote:
    cmd: python -m stages.promote
    deps:
    - outputs/inputs/promote.json
    - outputs/rewards/episodes
    - outputs/export
    - outputs/evaluation/metrics.json
    params:
    - params.resolved.yaml: [methods, selfplay, env, rewards, evaluation, promote]
    metrics:
    # `persist` keeps DVC's run cache from restoring this file in place of running the gate.
    - outputs/promotion/metrics.json: {persist: true}
