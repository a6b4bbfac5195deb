#!/bin/sh
# Puts source code, with its submodules, in the new folder DEST.
# usage: fetch.sh git REPOSITORY COMMIT_OR_REF DEST
#        fetch.sh archive URL_OR_FILE DEST
set -eu
if [ "$1" = archive ]; then
    file=$2 dest=$3
    mkdir -p "$dest"
    if [ ! -f "$file" ]; then
        file=$SCRATCH/archive
        curl --fail --silent --show-error --location --retry 3 --output "$file" \
            --netrc-optional --netrc-file "${NETRC:-/dev/null}" --url "$2"
    fi
    tar -x --no-same-owner --strip-components=1 -C "$dest" -f "$file"
    exit
fi

repository=$2 ref=$3 dest=$4
# git refuses submodules at local paths, which is right only when a stranger chose them.
case $repository in
/*) local_submodules=always ;;
*) local_submodules=user ;;
esac
git -c init.defaultBranch=main init --quiet -- "$dest"
cd "$dest"
git remote add -- origin "$repository"
if [ -n "${WITH_HISTORY:-}" ]; then
    # A package may derive its version from the last tag. That needs old commits, but not their files.
    git fetch --quiet --filter=blob:none --tags --no-recurse-submodules -- origin "$ref"
else
    git fetch --quiet --depth 1 --no-tags --no-recurse-submodules -- origin "$ref"
fi
git -c advice.detachedHead=false checkout --quiet FETCH_HEAD
[ -z "${SKIP_SUBMODULES:-}" ] || exit 0
submodules() {
    git -c protocol.file.allow="$local_submodules" submodule update --init --recursive --jobs 8 "$@"
}
# Not every server will send a single commit.
submodules --depth 1 || submodules --no-recommend-shallow
