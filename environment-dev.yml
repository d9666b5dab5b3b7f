# The oracles that tests compare with, and the linters. `scripts/test` installs them into .env/dev.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch-cpu=2.14
  - transformers=5.17
  - tokenizers
  - jinja2
  - pytest
  - openai
  - clang-tools=22
  - clang-22
  - ruff
  - mypy
  - shellcheck
