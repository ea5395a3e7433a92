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
  - Using it:
      - auto.md
      - training.md
      - reading-a-run.md
      - envs.md
      - tensor-envs.md
      - comparing.md
      - inspecting.md
      - spaces.md
      - checkpoints.md
      - export.md
      - command-line.md
      - scaling.md
      - coming-from.md
  - Algorithms:
      - algorithms.md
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
  - Kinds of task:
      - hard-tasks.md
      - safety.md
      - simulators.md
      - games.md
      - teams.md
      - team-variants.md
      - tables.md
      - logged-episodes.md
  - Reference:
      - reference.md
      - results.md
      - speed.md
      - formats.md
      - architecture.md
      - contributing.md
