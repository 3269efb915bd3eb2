#!/usr/bin/env bash
# Uses carat in every way that docs/guide/install.md describes, outside the checkout:
#   install.sh BUILD_FOLDER    where the static libraries and the program are already built
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source"
cp -r "$root"/examples/{downstream,*.cpp} "$work/source"
cd "$work"

question="What is 23 + 45?"
demo=$work/static/share/carat/carat-demo.gguf

say() { echo "install: $*" >&2; }
die() { say "$@"; exit 1; }
quietly() { "$@" >log 2>&1 || { cat log; die "this failed: $*"; }; }

# expect PATTERN COMMAND...
expect() {
  quietly "${@:2}"
  grep -qE "$1" log || { cat log; die "expected $1 from: ${*:2}"; }
}

# The three programs of examples/downstream, built in this folder.
run_programs() {
  expect '\<68\>' "$1/chat" "$demo" <<<"$question"
  expect '^token_embd.weight ' "$1/list_tensors" "$demo"
  expect '^[^ ]+ [^ ]+$' "$1/matmul" "$demo" blk.0.ffn_up.weight
  awk '{ exit !($2 != 0 && ($1 - $2) ^ 2 < 1e-6 * $2 ^ 2) }' log || die "products differ: $(<log)"
  if nm -C "$1/list_tensors" | grep -E 'carat::(Model|kernels|cuda)' ||
    ldd "$1/list_tensors" | grep -E 'libcarat_(engine|kernels)|omp'; then
    die "carat::gguf brought those along"
  fi
}

# with_cmake FOLDER CMAKE_ARGUMENTS...
with_cmake() {
  quietly cmake -S source/downstream -B "$@"
  quietly cmake --build "$1"
  run_programs "$1"
}

with_pkg_config() {
  local pair flags
  mkdir "$1-pkg-config"
  for pair in chat:carat list_tensors:carat-gguf matmul:carat-kernels; do
    read -ra flags < <(PKG_CONFIG_PATH=$(echo "$work/$1"/lib*/pkgconfig) \
      pkg-config --cflags --libs "${pair#*:}")
    quietly c++ -std=c++20 "source/${pair%:*}.cpp" "${flags[@]}" -o "$1-pkg-config/${pair%:*}"
  done
  LD_LIBRARY_PATH=$(echo "$work/$1"/lib*) run_programs "$1-pkg-config"
}

# Private code is in other namespaces and classes, or is the standard library's.
check_exports() {
  local names pattern
  names=$(grep -rhoE '^(class|struct) CARAT_EXPORT \w+' shared/include | cut -d' ' -f3 | paste -sd'|')
  pattern="^(.* for )?carat::(gguf::|kernels::)?(($names)(::(~?\w+|operator\W+)([[(].*)?)?|"
  pattern+="(reference::)?[a-z_]+[[(].*)\$"
  nm -DC --defined-only --format=just-symbols shared/lib*/libcarat_*.so >symbols
  if grep -vE "$pattern" symbols; then die "the shared libraries export those"; fi

  # And nothing is missing that the program uses.
  nm -C --defined-only --format=just-symbols static/lib*/libcarat_*.a | sort -u >defined
  find "$build/examples" "$build/engine/hub" "$build/engine/media" -name '*.o' \
    -exec nm -C --undefined-only --format=just-symbols {} + |
    grep '^carat::' | sort -u | comm -12 - defined >used
  [[ -s used ]] || die "found no call from the program to the libraries"
  if sort -u symbols | comm -13 - used | grep .; then die "the shared libraries lack those"; fi
}

say "unpacking the archive"
quietly cpack --config "$build/CPackConfig.cmake" -B archive
mkdir static
tar -xf archive/carat-*.tar.gz -C static --strip-components 1
rm -r archive
cmp "$root/examples/demo/carat-demo-draft.gguf" static/share/carat/carat-demo-draft.gguf
expect '\<68\>' static/bin/carat chat -m demo --temp 0 -p "$question"

say "static libraries, by find_package and by pkg-config"
with_cmake static-cmake -DCMAKE_PREFIX_PATH="$work/static"
with_pkg_config static

say "FetchContent, which builds shared libraries"
snapshot=(git --git-dir "$work/carat.git" --work-tree "$root" -c user.name=test -c user.email=test)
quietly git init --bare --initial-branch main carat.git
quietly "${snapshot[@]}" add --all
quietly "${snapshot[@]}" commit --no-verify --no-gpg-sign --message "The working tree"
with_cmake fetched -DCARAT_GIT="file://$work/carat.git" -DBUILD_SHARED_LIBS=ON -DCARAT_INSTALL=ON \
  -DCARAT_CUDA=OFF -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
  -DCMAKE_CXX_COMPILER_LAUNCHER="$root/.ci/reuse_kernels.sh;$build"

say "those installed and moved, by find_package and by pkg-config"
quietly cmake --install fetched --prefix "$work/elsewhere"
mv elsewhere shared
rm -rf fetched
with_cmake shared-cmake -DCMAKE_PREFIX_PATH="$work/shared"
expect "$work/shared/.*libcarat_engine" ldd shared-cmake/chat
with_pkg_config shared
check_exports
