# nvcc refuses a compiler newer than itself, and every release from 12.4 on takes this one. Where nvcc is found,
# `./krait` installs it into .env/nvcc, and it compiles the host side of the .cu files alone.
channels:
  - conda-forge
dependencies:
  - gxx=13
  - sysroot_linux-64=2.28
