# shellcheck shell=bash
# Sourced by the other scripts. Moves to the project's root, and defines the steps that they share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# With relative paths, all checkouts share what ccache holds.
export CCACHE_BASEDIR="${CCACHE_BASEDIR:-$PWD}" CCACHE_NOHASHDIR=1
export PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH

announce() {
  printf '\n== %s (at %d s)\n' "$*" "$SECONDS"
}

# Installs those of the Debian packages that are missing, but only as root. Anyone else brings their own.
install_debian_packages() {
  if ((EUID == 0)) && command -v apt-get >/dev/null && ! dpkg --status "$@" &>/dev/null; then
    announce "Installing $*"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
  fi
}

# Activates the virtual environment in the folder $1, and makes it first if need be. $PYTHON chooses the interpreter.
enter_venv() {
  [[ -f $1/bin/activate ]] || "${PYTHON:-python3}" -m venv "$1"
  # shellcheck source=/dev/null
  source "$1/bin/activate"
}

# install_hetu NAME EXTRAS [pip options]: builds in build/NAME and installs into .venv-NAME, which it activates.
# Pip's build isolation would move the dependencies each time, and so make every build a full one.
install_hetu() {
  local name=$1 extras=$2
  shift 2
  announce "Installing the build tools into .venv-$name"
  enter_venv ".venv-$name"
  pip install --quiet 'pip>=23.1' cmake ninja tomli
  python -c 'import sys, tomli; print(*tomli.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' \
    <pyproject.toml | xargs --delimiter='\n' pip install --quiet
  # The back end knows what else it needs, which is NVIDIA's wheels if HETU_CUDA is set.
  python -c 'from scikit_build_core import build; print(*build.get_requires_for_build_wheel(), sep="\n", end="")' |
    xargs --no-run-if-empty --delimiter='\n' pip install --quiet
  announce "Building Hetu in build/$name; the first time, that takes a few minutes"
  pip install --no-build-isolation --config-settings build-dir="build/$name" "$@" ".[$extras]"
}

# install_hetu_with_tests EXTRAS: the one build that the tests and the linters share.
install_hetu_with_tests() {
  [[ -f /usr/include/gtest/gtest.h ]] || install_debian_packages libgtest-dev
  command -v dot >/dev/null || install_debian_packages graphviz
  install_hetu test "$1" --config-settings cmake.define.HETU_BUILD_TESTS=ON \
    --config-settings cmake.define.HETU_WERROR=ON
}

# build_sanitized address|thread TARGET...: builds with Clang in build/address or build/thread, without Python.
# The first has UBSan and libFuzzer's counters too, so that the tests and the fuzzers share one build.
build_sanitized() {
  local kind=$1 sanitizers=$1
  shift
  [[ $kind == thread ]] || sanitizers=address,undefined,float-cast-overflow,fuzzer-no-link
  install_debian_packages clang-19 libclang-rt-19-dev libomp-19-dev llvm-19 \
    libgtest-dev libopenblas-dev libzmq5 nlohmann-json3-dev
  command -v cmake ninja >/dev/null || install_debian_packages cmake ninja-build
  cmake -S . -B "build/$kind" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER="${CLANG:-clang++-19}" \
    -DCMAKE_BUILD_TYPE=None -DHETU_USE_ONEDNN=OFF -DHETU_MPI=none \
    -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=$sanitizers -fno-sanitize-recover=all"
  cmake --build "build/$kind" --parallel "$(nproc)" --target "$@"
}

# Runs a command with the emulated GPU of $HETU_BUILD_DIR, by default build/test, as its gpu(0).
on_emulated_gpu() {
  sh "${HETU_BUILD_DIR:-build/test}/tests/cuda/emulate" "$@"
}

# Configures examples/cpp in build/example, against the Hetu of the active environment.
configure_cpp_example() {
  cmake -S examples/cpp -B build/example -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DCMAKE_PREFIX_PATH="$(python -m hetu info | sed -n 's/^CMake prefix: *//p')"
}

# require_stages PREFIX NAME...: exits unless there is a function PREFIXNAME for each name.
require_stages() {
  local prefix=$1 stage
  for stage in "${@:2}"; do
    if ! declare -F "$prefix$stage" >/dev/null; then
      echo "There is no stage '$stage'. Choose from: $(compgen -A function "$prefix" | sed "s/^$prefix//" | xargs)" >&2
      exit 2
    fi
  done
}

# run_stages PREFIX NAME...: runs those functions, each in a subshell so that its environment ends with it.
run_stages() {
  local prefix=$1 stage
  for stage in "${@:2}"; do
    announce "$stage"
    ("$prefix$stage")
  done
}
