site_name: kerasrl
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/reference.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - A first policy:
      - auto.md
      - training.md
      - algorithms.md
      - command-line.md
      - coming-from.md
      - upgrading.md
  - Your own env:
      - envs.md
      - spaces.md
      - hard-tasks.md
      - safety.md
      - simulators.md
      - games.md
      - teams.md
      - team-variants.md
      - tables.md
      - logged-episodes.md
  - Is it any good?:
      - reading-a-run.md
      - comparing.md
      - inspecting.md
  - Making it faster:
      - tensor-envs.md
      - scaling.md
      - speed.md
  - Keeping and deploying it:
      - checkpoints.md
      - export.md
  - Reference:
      - reference.md
      - Algorithms:
          - algorithms/dqn.md
          - algorithms/max-sqn.md
          - algorithms/pqn.md
          - algorithms/ddpg.md
          - algorithms/td7.md
          - algorithms/sac.md
          - algorithms/reinforce.md
          - algorithms/actor-critic.md
          - algorithms/a2c.md
          - algorithms/ppo.md
          - algorithms/ppg.md
      - own-agent.md
      - claims.md
      - results.md
      - formats.md
      - architecture.md
      - contributing.md
