#!/usr/bin/env bash
# Tests, sanitizes and benchmarks fusegraph on a GPU.
#
#   tests/gpu.sh                  everything
#   tests/gpu.sh build            only fills gpu-bundle/, on a machine with cargo
#   tests/gpu.sh STAGE...         runs stages from gpu-bundle/, which needs no cargo:
#                                 test and train; with compute-sanitizer: memcheck, initcheck and
#                                 racecheck, or sanitize for all three; and with Python, torch and
#                                 torch_geometric: python, jobs, bench and cliffs
#
# Run one stage at a time: the tests wait for the GPU often, so other work on it slows them severalfold.
# FUSEGRAPH_AGAINST names another build of the command, which `bench` then times in the same run.
set -euo pipefail
cd "$(dirname "$0")/.."
bundle=gpu-bundle
export FUSEGRAPH_DEVICE=cuda FUSEGRAPH_CASES=$PWD/tests/conformance/cases
export PYTHONPATH=$PWD/$bundle/package:$PWD/benches

stage_build() {
  mkdir -p $bundle
  cargo build --release --locked --bin fusegraph --bench loops --bench operations --message-format json |
    sed -nE 's/.*"executable":"(.*\/([a-z]+)(-[0-9a-f]+)?)".*/\1 \2/p' |
    while read -r path name; do strip -o "$bundle/$name" "$path"; done
  (cd python && cargo build --release --locked)
  rm -rf $bundle/package && cp -r python/package $bundle/package
  strip -o $bundle/package/fusegraph/_native.abi3.so python/target/release/lib_native.so
  cargo test --locked --no-run --features interop --lib --test conformance --test engine 2>&1 |
    sed -nE 's/.*Executable .*\((.*deps\/([a-z]+)-[0-9a-f]+)\)/\1 \2/p' |
    while read -r path name; do strip -o "$bundle/test-$name" "$path"; done
}

stage_test() {
  FUSEGRAPH_STRUCTURES=600 $bundle/test-fusegraph -q --include-ignored gpu_
  $bundle/test-conformance -q
  FUSEGRAPH_SHAPES=2000 FUSEGRAPH_REPEATS=8000 FUSEGRAPH_STEPS=5000 \
    $bundle/test-engine -q --include-ignored --skip shared_ --skip old_gpus
}

# sanitize TOOL "FLAGS" TEST...
sanitize() {
  local log status=0
  # shellcheck disable=SC2086
  log=$(compute-sanitizer --tool "$1" --error-exitcode 1 $2 $bundle/test-engine -q --exact "${@:3}" 2>&1) || status=1
  echo "$1: $(if ((status)); then grep -v 'Host Frame' | tail -n 40; else grep -E 'test result|SUMMARY' | xargs; fi <<<"$log")"
  return $status
}

# sanitize_in PROCESSES TOOL "FLAGS" [FILTER...]
# A sanitizer runs one kernel at a time in a process, so the tests are dealt out to several.
sanitize_in() {
  local groups=(kernels:: networks:: precision:: curvature:: geometry:: odd_shapes:: tensors:: edge_cases:: absent:: structure:: sampling:: optimizers_ dropout_)
  export -f sanitize
  export bundle
  $bundle/test-engine --list "${groups[@]}" "${@:4}" | sed -n 's/: test$//p' |
    awk -v n="$1" '{ hands[NR % n] = hands[NR % n] " " $0 } END { for (i in hands) print hands[i] }' |
    xargs -L 1 -P 0 bash -c 'sanitize "$@"' - "$2" "$3"
}

stage_memcheck() {
  sanitize_in 4 memcheck ""
}

# initcheck does not see what cuBLAS's 16-bit kernels write, so two tests that read it are left out.
# The simulator runs them on memory that starts as NaN.
stage_initcheck() {
  FUSEGRAPH_SMALL=1 sanitize_in 2 initcheck "" --skip an_added_edge --skip precision::edge_networks --skip mixed_precision
}

# racecheck loses track of launches from several threads. It is far slower than the others, so it leaves
# out cuBLAS's kernels, and two tests that need a million edges to measure memory.
stage_racecheck() {
  FUSEGRAPH_SMALL=1 RUST_TEST_THREADS=1 RAYON_NUM_THREADS=1 sanitize_in 16 racecheck \
    "--kernel-name-exclude kns=gemm --kernel-name-exclude kns=gemv" --skip an_added_edge --skip store_no_row_for_each_edge
}

stage_sanitize() {
  stage_memcheck
  stage_initcheck
  stage_racecheck
}

stage_train() {
  $bundle/fusegraph bench --device cuda
  $bundle/operations
  $bundle/fusegraph train --device cuda --json | tail -n 1
}

# Much of the time goes to compiling kernels, on one core for each process.
stage_python() {
  OMP_NUM_THREADS=1 python3 -m pytest -q -n logical --maxprocesses 16 --dist worksteal python/tests -m 'not dgl'
}

stage_jobs() {
  python3 -m jobs stream short long thin molecules sage full-gat pyg-gat egnn schnet mesh forces \
    --device cuda --loops $bundle/loops --json $bundle/jobs.jsonl
  python3 -m jobs stream full-gat egnn schnet mesh --device cuda --precisions tf32,bf16
  python3 -m jobs stream:sum --device cuda --ways fusegraph-dgl,fusegraph
}

stage_bench() {
  python3 benches/compare.py --device cuda --binary $bundle/fusegraph --json $bundle/cuda.jsonl \
    ${FUSEGRAPH_AGAINST:+--against "$FUSEGRAPH_AGAINST"}
  python3 benches/compare.py --device cuda --binary $bundle/fusegraph --peers none \
    --flags="--precision bf16" {arxiv,reddit}-like:{gat,dot}
}

stage_cliffs() {
  python3 benches/compare.py --device cuda --binary $bundle/fusegraph --cliffs --seconds 0.1
  python3 -m jobs {egnn,schnet,mesh}:{32,64,100,256,384,hubs} --device cuda --ways fusegraph,pyg --seconds 0.1
  python3 -m jobs egnn schnet mesh --device cuda --ways fusegraph,pyg --seconds 0.1 --precisions f64
}

(($#)) || set -- build test sanitize train python jobs bench cliffs
for stage in "$@"; do
  echo "== $stage"
  "stage_$stage"
done
