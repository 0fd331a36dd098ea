#!/usr/bin/env bash
# Builds the container and the add-on with no registry and no Docker engine. Needs root, buildah
# and mmdebstrap. The base stands in for debian:13-slim, and trusts what this machine trusts.
set -euo pipefail
cd "$(dirname "$0")/../.."
export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs
base=localhost/dayshape-base

if ! buildah inspect --type image $base >/dev/null 2>&1; then
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  mmdebstrap --variant=minbase --mode=root trixie - | tar -xpC "$root"
  cp /etc/ssl/certs/ca-certificates.crt "$root/etc/build-authorities.crt"
  printf '[global]\ncert = /etc/build-authorities.crt\n' >"$root/etc/pip.conf"
  buildah commit --quiet --rm "$container" $base
fi

build=(buildah build --format docker --layers --pull-never --build-arg BASE=$base)
"${build[@]}" --tag localhost/dayshape .
# As the Supervisor does, from the folder that holds config.yaml.
"${build[@]}" --tag localhost/dayshape-add-on --build-arg BUILD_ARCH="$(uname -m | sed s/x86_64/amd64/)" .
