#!/bin/sh
# Fails if src/gen is not what proto/ generates. It changes nothing.
set -eu
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
buf generate --output "$fresh"
diff -ru src/gen "$fresh/src/gen" || {
  echo "error: src/gen has drifted from proto/; run 'npm run generate' in clients/typescript" >&2
  exit 1
}
