#!/bin/sh
# Runs one install script with the mirrors, certificates and credentials set up for every client.
# usage: step.sh SCRIPT [ARGUMENT]...
set -eu
scripts=$(cd "$(dirname "$0")" && pwd)
script=$1
shift

# Removed before the step ends, so nothing in it reaches a layer.
SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT
export SCRATCH DOWNLOADS="${DOWNLOADS:-$SCRATCH/downloads}"
export UV_CACHE_DIR="$DOWNLOADS/uv" PIP_CACHE_DIR="$DOWNLOADS/pip" UV_HTTP_TIMEOUT=300
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

if [ -s ca-certificates.crt ]; then
    bundle=$PWD/ca-certificates.crt
    export SSL_CERT_FILE="$bundle" PIP_CERT="$bundle" REQUESTS_CA_BUNDLE="$bundle"
    export GIT_SSL_CAINFO="$bundle" CURL_CA_BUNDLE="$bundle"
fi
if [ -n "${PYPI_MIRROR:-}" ]; then
    export UV_DEFAULT_INDEX="$PYPI_MIRROR" PIP_INDEX_URL="$PYPI_MIRROR"
fi
# The SDK's builder has no secrets, but it keeps the proxy arguments out of history and cache.
# So a netrc file travels in the one that nothing here uses.
case ${FTP_PROXY:-} in
machine\ *)
    (umask 077 && printf '%s\n' "$FTP_PROXY" >"$SCRATCH/netrc")
    export NETRC="$SCRATCH/netrc"
    unset FTP_PROXY
    ;;
esac

# PyTorch's index answers 403 for a package that it lacks. uv knows that of pytorch.org alone, and
# would stop at a mirror of it. It can be told so only in a file, which a flag would override.
previous=
for argument in "$@"; do
    shift
    if [ "$previous" = --index ]; then
        export UV_CONFIG_FILE="$SCRATCH/uv.toml"
        url=$(printf %s "$argument" | sed "s/'/%27/g") # a quote would end TOML's string
        printf "[[index]]\nurl = '%s'\nignore-error-codes = [403]\n" "$url" >"$UV_CONFIG_FILE"
    elif [ "$argument" != --index ]; then
        set -- "$@" "$argument"
    fi
    previous=$argument
done

case $script in
*.py) "$TOOLS_PYTHON" "$scripts/$script" "$@" ;;
*) sh "$scripts/$script" "$@" ;;
esac
