#!/bin/sh
# Adds a random value to .env, beside docker-compose.yml, for each secret that has none there.
set -eu
cd "$(dirname "$0")/.."
umask 077
touch .env
chmod 600 .env
# The last line may lack its newline.
[ -z "$(tail -c 1 .env)" ] || echo >> .env
for name in CALLSHEET_TOKEN POSTGRES_PASSWORD CALLSHEET_READER_PASSWORD GRAFANA_PASSWORD; do
    grep -q "^$name=." .env || echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >> .env
done
echo "The secrets are in $PWD/.env."
