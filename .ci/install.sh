#!/usr/bin/env bash
# Uses carat in every way that docs/guide/install.md describes, outside the checkout:
#   install.sh BUILD_FOLDER    where the static libraries and the program are already built
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source"
cp -r "$root"/examples/{downstream,*.cpp,*.c} "$work/source"
cd "$work"

question="What is 23 + 45?"
image=$root/tests/fixtures/images/files/alpha.png
demo=$work/static/share/carat/carat-demo.gguf

say() { echo "install: $*" >&2; }
die() { say "$@"; exit 1; }
quietly() { "$@" >log 2>&1 || { cat log; die "this failed: $*"; }; }

# expect PATTERN COMMAND...
expect() {
  quietly "${@:2}"
  grep -qE "$1" log || { cat log; die "expected $1 from: ${*:2}"; }
}

# The programs of examples/downstream, built in this folder: run_programs FOLDER [MODEL NAME]
run_programs() {
  expect '\<68\>' "$1/chat" "$demo" <<<"$question"
  expect '^token_embd.weight ' "$1/list_tensors" "$demo"
  expect '^[^ ]+ [^ ]+$' "$1/matmul" "$demo" blk.0.ffn_up.weight
  awk '{ exit !($2 != 0 && ($1 - $2) ^ 2 < 1e-6 * $2 ^ 2) }' log || die "products differ: $(<log)"
  if nm -C "$1/list_tensors" | grep -E 'carat::(Model|kernels|cuda)' ||
    ldd "$1/list_tensors" | grep -E 'libcarat_(engine|kernels)|omp'; then
    die "carat::gguf brought those along"
  fi
  if ldd "$1/chat" | grep -E 'curl|crypto|jpeg|png|webp|gif|carat_(hub|media)'; then
    die "carat::engine brought those along"
  fi

  echo "Be brief." >notes
  expect '\<68\>' "$1/document_qa" "${2:-demo}" "$1/session" notes "$question"
  # The image is decoded before the model turns out to have no vision encoder.
  if "$1/document_qa" "$demo" "$1/session" notes "What?" "$image" >log 2>&1 || ! grep -q mmproj log; then
    die "expected an image to need an mmproj: $(<log)"
  fi
  expect '\<68\>' "$1/chat_c" demo "$question"
}

# with_cmake FOLDER CMAKE_ARGUMENTS...
with_cmake() {
  quietly cmake -S source/downstream -B "$@"
  quietly cmake --build "$1"
  run_programs "$1"
}

# with_pkg_config PREFIX [MODEL NAME]
with_pkg_config() {
  local pair flags
  local -x PKG_CONFIG_PATH
  PKG_CONFIG_PATH=$(echo "$work/$1"/lib*/pkgconfig)
  mkdir "$1-pkg-config"
  for pair in chat:carat list_tensors:carat-gguf matmul:carat-kernels \
    document_qa:carat-hub,carat-media; do
    read -ra flags < <(pkg-config --cflags --libs "${pair#*:}")
    quietly c++ -std=c++20 "source/${pair%:*}.cpp" "${flags[@]}" -o "$1-pkg-config/${pair%:*}"
  done
  read -ra flags < <(pkg-config --cflags --libs carat-c)
  local -x LD_LIBRARY_PATH
  LD_LIBRARY_PATH=$(echo "$work/$1"/lib*)
  quietly cc -std=c11 source/chat.c "${flags[@]}" -o "$1-pkg-config/chat_c"
  run_programs "$1-pkg-config" "${@:2}"
}

# configures PREFIX LANGUAGE COMPONENT [CMAKE ARGUMENTS...] finds one component in a new project.
configures() {
  rm -rf alone && mkdir alone
  printf '%s\n' 'cmake_minimum_required(VERSION 3.25)' "project(alone $2)" \
    "find_package(carat REQUIRED COMPONENTS $3)" >alone/CMakeLists.txt
  quietly cmake -S alone -B alone/build -DCMAKE_PREFIX_PATH="$work/$1" "${@:4}"
}

# The C library exports the functions of its header, and nothing else.
check_c_exports() {
  diff <(grep -E '^CARAT_C ' "$1/include/carat/c.h" | grep -oE '\w+\(' | tr -d '(' | sort) \
    <(nm -D --defined-only --format=just-symbols "$1"/lib*/libcarat_c.so | sort) ||
    die "libcarat_c does not export what carat/c.h declares"
}

# Private code is in other namespaces and classes, or is the standard library's.
check_exports() {
  local names pattern
  names=$(grep -rhoE '^(class|struct) CARAT_EXPORT \w+' shared/include | cut -d' ' -f3 | paste -sd'|')
  pattern="^(.* for )?carat::(gguf::|kernels::|hub::|media::)?(($names)(::(~?\w+|operator\W+)([[(].*)?)?|"
  pattern+="(reference::)?[a-z_]+[[(].*)\$"
  nm -DC --defined-only --format=just-symbols shared/lib*/libcarat_??*.so >symbols
  if grep -vE "$pattern" symbols; then die "the shared libraries export those"; fi

  # And nothing is missing that the program uses. It has its own copies of hub and media.
  nm -C --defined-only --format=just-symbols static/lib*/libcarat_*.a |
    grep -vE '^carat::(hub|media|codec)::' | sort -u >defined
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
with_pkg_config static "$demo" # only CMake can tell a static program where the moved demo is
configures static CXX engine -DCMAKE_DISABLE_FIND_PACKAGE_{CURL,OpenSSL,GIF,JPEG,PNG,PkgConfig}=ON
configures static C c
check_c_exports static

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
configures shared C c
check_c_exports shared
check_exports
