#!/bin/sh
# Counts to the number in the payload, one step a second, and survives losing its machine.
set -eu
limit=$(cat "$SPOTWRIGHT_PAYLOAD")
case $limit in "" | *[!0-9]*) echo "The payload must be a whole number, such as 30." >&2; exit 1 ;; esac
reached=0
if [ -e "$SPOTWRIGHT_CHECKPOINT" ]; then reached=$(cat "$SPOTWRIGHT_CHECKPOINT"); fi

trap 'echo "$reached" > "$SPOTWRIGHT_CHECKPOINT.new" && mv -f "$SPOTWRIGHT_CHECKPOINT.new" "$SPOTWRIGHT_CHECKPOINT"' USR1
: > "$SPOTWRIGHT_READY"

while [ "$reached" -lt "$limit" ]; do
    sleep 1 # A shell runs its trap once the current command has ended.
    reached=$((reached + 1))
    echo "$reached/$limit" > "${SPOTWRIGHT_PROGRESS:-/dev/null}" # Older hosts do not set it.
done
echo "$reached" > "$SPOTWRIGHT_OUTPUT/count"
