#!/usr/bin/env bash
# Installs the Python package outside the checkout, from the tree and from a git URL, and tests it:
#   wheel.sh BUILD_FOLDER    where the static libraries and the program are already built
# The wheels have no CUDA, and take the libraries' objects from that build instead of compiling them
# again. install.sh is the check that compiles the libraries from a git URL.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

say() { echo "wheel: $*" >&2; }
quietly() { "$@" >log 2>&1 || { cat log; say "this failed: $*"; exit 1; }; }

export CMAKE_CXX_COMPILER_LAUNCHER="$root/.ci/reuse_kernels.sh;$build"
export REUSED_LIBRARIES='gguf|text|engine|hub|media'
# Built with CUDA, carat/kernels.h calls the GPU.
grep -q '^CMAKE_CUDA_COMPILER:' "$build/CMakeCache.txt" || REUSED_LIBRARIES+='|kernels'
export SKBUILD_CMAKE_DEFINE="CARAT_CUDA=OFF;CARAT_WERROR=ON"
export CARAT=$build/bin/carat
pip=(venv/bin/pip --disable-pip-version-check)
tests=(venv/bin/python -B "$root/tests/engine/bindings/test_package.py")
python3 -m venv venv

say "installing from the tree, and running the package's tests"
quietly "${pip[@]}" install "$root"
"${tests[@]}"
quietly "${pip[@]}" uninstall --yes carat

say "installing from a git URL, and chatting"
snapshot=(git --git-dir "$work/carat.git" --work-tree "$root" -c user.name=test -c user.email=test)
quietly git init --bare --initial-branch main carat.git
quietly "${snapshot[@]}" add --all
quietly "${snapshot[@]}" commit --no-verify --no-gpg-sign --message "The working tree"
quietly "${pip[@]}" install --no-cache-dir "git+file://$work/carat.git"
"${tests[@]}" -k first_example -k has_its_types
