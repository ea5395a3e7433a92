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
      - install.md
      - auto.md
      - decisions.md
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
      - value-based.md
      - off-policy.md
      - on-policy.md
      - own-agent.md
      - claims.md
      - results.md
      - architecture.md
      - contributing.md
