#!/usr/bin/env bash
# Prints the licence of every crate that is built into the binary, with those of the C libraries that they bundle.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$root"

need jq jq
host=$(rustc -vV | sed -n 's/^host: //p')
linked=$(cargo tree --locked --package gpuwhy --edges normal,no-proc-macro --prefix none --format '{p}' | cut -d' ' -f1,2)
cargo metadata --locked --format-version 1 --filter-platform "$host" |
  jq --raw-output --arg linked "$linked" '
    .packages[] | "\(.name) v\(.version)" as $crate
    | select(.source and (.name == "openssl-src" or ($crate | IN($linked | split("\n")[]))))
    | [$crate, .license // "see below", (.manifest_path | rtrimstr("/Cargo.toml"))] | @tsv' |
  while IFS=$'\t' read -r crate licence folder; do
    printf '\n======== %s (%s)\n' "$crate" "$licence"
    find "$folder" -maxdepth 3 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) \
      -printf '%P\n' | LC_ALL=C sort | while read -r file; do
      printf '\n-------- %s\n\n' "$file"
      cat "$folder/$file"
    done
  done
