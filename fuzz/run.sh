#!/usr/bin/env bash
# Seeds and runs every fuzz target, for SECONDS each. Needs cargo-fuzz.
# usage: fuzz/run.sh SECONDS PTXAS...
set -euo pipefail
seconds=${1:?usage: fuzz/run.sh SECONDS PTXAS...}
shift
here=$(dirname "$0")
mkdir -p "$here"/corpus/{lexer,repair,cubin}

for ptx in "$here"/../tests/corpus/*/*.ptx; do
  cp "$ptx" "$here/corpus/lexer"
  cp "$ptx" "$here/corpus/repair"
done
seed=0
for ptxas in "$@"; do
  for ptx in "$here"/../tests/corpus/{repair/*.fixed,traps/*.1}.ptx; do
    for gpu in sm_90 sm_120; do
      # Not every ptxas takes every module.
      "$ptxas" -arch=$gpu "$ptx" -o "$here/corpus/cubin/seed$((seed += 1))" 2>/dev/null || true
    done
  done
done

# The code under test has no unsafe blocks, and without a sanitizer it builds on stable Rust.
for target in lexer repair cubin; do
  cargo fuzz run --fuzz-dir "$here" --sanitizer none --debug-assertions --codegen-units 16 \
    $target -- -max_total_time="$seconds" -timeout=10 -print_final_stats=1
done
