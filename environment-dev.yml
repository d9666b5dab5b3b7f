# The oracles that tests compare with, and the linters. `scripts/test` installs them into .env/dev.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.13=cpu*
  - transformers=5.17
  - tokenizers=0.23
  - jinja2
  - pip
  - pytest=9
  - openai=2.29
  - anthropic=1.4
  - clang-tools=22
  - clang-22
  - ruff=0.16
  - mypy=1.20
  - shellcheck
