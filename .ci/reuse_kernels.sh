#!/usr/bin/env bash
# A compiler launcher for the extra builds of `./run test --full`:
#   reuse_kernels.sh FINISHED_BUILD COMPILER ARGUMENTS...
# The instruction sets' kernels take minutes to compile, and every build compiles them alike: fully
# optimised and without sanitizers. So their objects are copied from the finished build.
set -euo pipefail

finished=$1
shift
if [[ $* =~ -o\ ([^\ ]*(CMakeFiles/carat_kernels\.dir/cpu/isa/[^\ ]*\.o)) ]]; then
  object=${BASH_REMATCH[1]}
  original=$finished/kernels/${BASH_REMATCH[2]}
  echo "$object: ${original// /\\ }" >"$object.d" # so that a new original is copied again
  exec cp "$original" "$object"
fi
exec "$@"
