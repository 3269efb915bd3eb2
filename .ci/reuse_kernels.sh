#!/usr/bin/env bash
# A compiler launcher for the extra builds of `./run test --full`:
#   reuse_kernels.sh FINISHED_BUILD COMPILER ARGUMENTS...
# The instruction sets' kernels take minutes to compile, and every build compiles them alike: fully
# optimised and without sanitizers. So their objects are copied from the finished build. So are all
# those of the libraries that REUSED_LIBRARIES names, as in "text|engine", if it has them.
set -euo pipefail

finished=$1
shift
reused="kernels\\.dir/cpu/isa${REUSED_LIBRARIES:+|($REUSED_LIBRARIES)\\.dir}"
if [[ $* =~ -o\ ([^\ ]*(CMakeFiles/carat_($reused)/[^\ ]*\.o)) ]]; then
  object=${BASH_REMATCH[1]}
  for original in "$finished"/{gguf,kernels,engine,engine/*}/"${BASH_REMATCH[2]}"; do
    [[ -e $original ]] || continue
    echo "$object: ${original// /\\ }" >"$object.d" # so that a new original is copied again
    exec cp "$original" "$object"
  done
fi
exec "$@"
