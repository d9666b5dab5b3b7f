# The compiler that has libFuzzer. `scripts/fuzz` installs it into .env/fuzz.
channels:
  - conda-forge
dependencies:
  - clang-22
  - compiler-rt22
