#!/usr/bin/env bash
# Runs the engine's and the conformance tests on the CPU under AddressSanitizer.
#
#   tests/asan.sh [ARGUMENT...]    the arguments go to the test programs, as a filter does
#
# The tests turn the pool off, so each buffer is an allocation of its exact size.
set -euo pipefail
cd "$(dirname "$0")/.."

# RUSTC_BOOTSTRAP unlocks the sanitizer on the stable toolchain, which ships its runtime.
export RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=address -Cforce-frame-pointers=yes"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/asan CARGO_INCREMENTAL=0 FUSEGRAPH_DEVICE=cpu
# A request that is too large must fail as it does without the sanitizer.
export ASAN_OPTIONS=allocator_may_return_null=1${ASAN_OPTIONS:+:$ASAN_OPTIONS}

# Naming the target keeps the flags from build scripts and macros.
cargo test --locked --no-default-features --no-fail-fast --target "$(rustc --print host-tuple)" \
  --config 'profile.dev.package.fusegraph.debug="line-tables-only"' \
  --test engine --test conformance -- "$@"
