#!/bin/sh
# Runs plan.yaml against the simulated provider, in a ledger that is removed afterwards.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
unset CALLSHEET_DATABASE_URL
export CALLSHEET_HOME="$scratch" CALLSHEET_PROVIDERS="$scratch/providers.yaml" no_proxy=127.0.0.1

mkfifo "$scratch/address"
callsheet simulate --port 0 --latency-ms 50 --latency-max-ms 400 --fault server_error=0.03 --fault invalid=0.02 \
    > "$scratch/address" &
simulator=$!
trap 'kill $simulator; callsheet db stop 2> /dev/null; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
read -r greeting < "$scratch/address"
echo "$greeting"
sed "s|http://127.0.0.1:8099/v1|${greeting##* }|" "$here/providers.yaml" > "$CALLSHEET_PROVIDERS"

callsheet run "$here/plan.yaml"
echo
callsheet audit demo
echo
echo "The answers are simulated and random:"
callsheet sql "select model, arm, count(*) as answers, round(avg((answer->'failure_probability')::numeric), 3) as mean
               from responses where plan = 'demo' group by 1, 2 order by 1, 2"
