# shellcheck shell=bash
# What the launcher and the scripts share: the pinned environments in .env and the build in build/.
# The functions for them to call are install_dev_tools, configure and build.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
build_folder=$root/build # a script may choose another

fail() {
  echo "krait: $*" >&2
  exit 1
}

# Runs a function in a subshell while no other launch sets up or builds. The caller's folder, variables,
# input and output stay as they are.
exclusively() (
  exec </dev/null >&2
  if [[ ! -d $root/.env && $root == *[^[:alnum:]/._+@-]* ]]; then
    # The compiler and pkg-config cannot live at a path with a space or the like in it.
    local elsewhere
    elsewhere=${XDG_CACHE_HOME:-$HOME/.cache}/krait/env-$(cksum <<<"$root" | cut -d' ' -f1)
    mkdir -p "$elsewhere"
    ln -sfn "$elsewhere" "$root/.env"
  fi
  mkdir -p "$root/.env"
  exec 9>"$root/.env/lock"
  if ! flock --nonblock 9; then
    echo "krait: waiting for another launch to finish its set-up"
    flock 9
  fi
  # A daemon that a tool leaves behind must not inherit the lock.
  ("$@") 9>&-
)

# has_stamp FILE TEXT. A stamp is written after the step that it stands for, so a cut step is done again.
has_stamp() { [[ -f $1 && $(<"$1") == "$2" ]]; }

# The packages of an environment file, one a line, for this machine.
packages() {
  sed -E -n "/^dependencies:/,\$ s/^ *- *([^#[:space:]]+).*/\1/p" "$1" |
    sed "s/^sysroot_linux-64/sysroot_linux-$(uname -m | sed s/x86_64/64/)/"
}

# create_environment PREFIX PACKAGE...
create_environment() {
  local client
  for client in micromamba mamba conda; do
    if command -v $client >/dev/null; then
      $client create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
      return
    fi
  done
  python3 -m pip --version >/dev/null 2>&1 ||
    fail "found neither micromamba, mamba, conda nor pip; on Debian or Ubuntu run: sudo apt install python3-pip"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --upgrade --target "$root/.env/client" \
    'py-rattler==0.28.*' &&
    PYTHONPATH=$root/.env/client python3 "$root/scripts/create_environment.py" "$@"
}

# install_environment NAME FILE. An environment cannot be moved, so its stamp includes its path.
install_environment() {
  local prefix wanted
  prefix=$(readlink -f "$root/.env")/$1
  mapfile -t wanted < <(packages "$root/$2")
  local stamp="krait environment 1: $prefix ${wanted[*]}"
  has_stamp "$prefix/.stamp" "$stamp" && return
  echo "krait: installing $2 into .env/$1, which takes a few minutes once"
  rm -rf "$prefix"
  create_environment "$prefix" "${wanted[@]}" || fail "could not install $2; run this again to retry"
  echo "$stamp" >"$prefix/.stamp"
}

# XGrammar's sources, as its makers publish them for pip. Without them, Krait builds and refuses grammars.
xgrammar_version=0.2.9
xgrammar_sha256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90

# fetch_xgrammar FOLDER
fetch_xgrammar() {
  has_stamp "$1/.stamp" $xgrammar_sha256 && return
  echo "krait: fetching XGrammar $xgrammar_version into .env/xgrammar"
  rm -rf "$1"
  mkdir -p "$1/download"
  local python=python3
  if ! $python -m pip --version >/dev/null 2>&1; then
    create_environment "$1/download/pip" pip || return
    python=$1/download/pip/bin/python
  fi
  echo "xgrammar==$xgrammar_version --hash=sha256:$xgrammar_sha256" >"$1/download/requirements.txt"
  PIP_ROOT_USER_ACTION=ignore "$python" -m pip download --quiet --retries 1 --no-deps --no-binary xgrammar \
    --requirement "$1/download/requirements.txt" --dest "$1/download" &&
    tar -xmzf "$1/download/xgrammar-$xgrammar_version.tar.gz" --no-same-owner --strip-components 1 -C "$1" &&
    rm -rf "$1/download" &&
    echo $xgrammar_sha256 >"$1/.stamp"
}

# The tests are always configured, so that the launcher and the scripts share one build.
configure_build() {
  install_environment build environment.yml
  local prefix stamp xgrammar=$root/.env/xgrammar
  prefix=$(readlink -f "$root/.env")/build
  export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix
  if ! fetch_xgrammar "$xgrammar"; then
    echo "krait: could not fetch XGrammar, so structured output is refused; the next launch tries again"
    xgrammar=
  fi
  # Finding nvcc here, and not in CMake, lets a toolkit that is installed later be noticed.
  local nvcc cuda=(-DKRAIT_CUDA=OFF)
  if nvcc=$(PATH=${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin type -P nvcc); then
    install_environment nvcc environment-nvcc.yml
    cuda=(-DCMAKE_CUDA_COMPILER="$nvcc" -DCMAKE_CUDA_HOST_COMPILER="${prefix%/*}/nvcc/bin/g++")
  fi
  stamp="$root $(<"$prefix/.stamp") ${xgrammar:+$xgrammar_sha256} $nvcc"
  if ! has_stamp "$build_folder/.stamp" "$stamp"; then
    # Installed headers keep their old dates, so objects made with other ones would pass as fresh.
    find "$build_folder" -name '*.o' -delete 2>/dev/null || true
    set -- --fresh -G Ninja -DCMAKE_CXX_COMPILER="$prefix/bin/g++" -DKRAIT_TESTS=ON "${cuda[@]}" "$@"
  fi
  (($# > 0)) || return 0
  cmake -S "$root" -B "$build_folder" -DCMAKE_PREFIX_PATH="$prefix" -DKRAIT_XGRAMMAR_DIR="$xgrammar" \
    --log-level=WARNING "$@"
  echo "$stamp" >"$build_folder/.stamp"
}

build_targets() {
  configure_build
  cd "$build_folder" || return
  ninja "$@" | sed -u '/Re-checking globbed directories/d; /^ninja: no work to do/d' || fail "the build failed"
}

# conda-forge's gguf is too old to know MXFP4.
install_dev_environment() {
  local gguf=gguf==0.19.0
  install_environment dev environment-dev.yml
  has_stamp "$root/.env/dev/.gguf" $gguf && return
  PIP_ROOT_USER_ACTION=ignore "$root/.env/dev/bin/python" -m pip install --quiet $gguf || fail "could not install $gguf"
  echo $gguf >"$root/.env/dev/.gguf"
}

install_dev_tools() { exclusively install_dev_environment; }

# configure [CMAKE_OPTION...]
configure() { exclusively configure_build "$@"; }

# build TARGET...
build() { exclusively build_targets "$@"; }
