#!/usr/bin/env bash
# Installs the test servers: Debian's packages on the machine, and the rest in the folder $1.
set -euo pipefail
cd "$(dirname "$0")"

missing=()
command -v redis-server >/dev/null || missing+=(redis-server)
command -v javac >/dev/null || missing+=(default-jdk-headless)
command -v faketime >/dev/null || missing+=(faketime)
command -v openssl >/dev/null || missing+=(openssl)
command -v chromium >/dev/null || missing+=(chromium)
[ -x /usr/sbin/sshd ] || missing+=(openssh-server)
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
if [ ${#missing[@]} -gt 0 ]; then
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update --quiet
    $as_root apt-get install --quiet --yes "${missing[@]}"
fi

if [ ! -x "$1/services/bin/minio" ] || [ ! -x "$1/services/bin/weed" ] || [ ! -x "$1/services/bin/cargo-deny" ]; then
    command -v micromamba >/dev/null || { echo "MinIO, SeaweedFS and cargo-deny come from conda-forge; install micromamba" >&2; exit 1; }
    micromamba create --quiet --yes --prefix "$1/services" --channel conda-forge minio-server seaweedfs cargo-deny
fi

# Airflow pins too much to share an environment.
for environment in python airflow; do
    [ -x "$1/$environment/bin/python" ] || python3 -m venv "$1/$environment"
done
"$1/python/bin/pip" install --quiet --requirement ../requirements.txt
"$1/airflow/bin/pip" install --quiet --requirement ../airflow-requirements.txt
# The tests use only its generated models, so its hundreds of dependencies stay out.
[ -d "$1/python/openmetadata" ] || "$1/python/bin/pip" install --quiet --no-deps --target "$1/python/openmetadata" openmetadata-ingestion
