#!/bin/sh
# Usage: benches/tables.sh FUSEGRAPH DATASETS [FLAG...]
# Prints the last JSON line of each training in docs/tables.md, for three seeds.
set -eu
fusegraph=$(realpath "$1")
cd "$2"
shift 2

run() {
    name=$1
    shift
    for seed in 0 1 2; do
        printf '%s, seed %s: ' "$name" "$seed"
        "$fusegraph" train "$@" --seed "$seed" --json 2>/dev/null | tail -n 1
    done
}

imdb=imdb-tables/imdb
run imdb "$@" --undirected --label genre \
    --nodes movie=${imdb}_movies_with_genre.parquet.gzip --nodes movie=${imdb}_movies_without_genre.parquet.gzip \
    --nodes actor=${imdb}_actors.parquet.gzip --nodes director=${imdb}_directors.parquet.gzip \
    --edges ${imdb}_acted_in.parquet.gzip --edges ${imdb}_directed_in.parquet.gzip
run tolokers "$@" skewed/tolokers.npz
run qm9 "$@" --undirected --label gap_ev \
    --nodes qm9-tables/atoms.csv.gz --edges qm9-tables/bonds.csv.gz --graph-table qm9-tables/molecules.csv.gz
run cora-links "$@" --task links
run wn18rr "$@" wn18rr
