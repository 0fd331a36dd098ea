#!/usr/bin/env bash
# Install the wheel for aarch64 from wheels alone, then train and forecast under emulation as a
# Cortex-A53 (a Pi 3), and compare with this machine. Needs Debian 12 and qemu-user-static.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$PWD/build/aarch64
python=$PWD/.venv/bin/python
rm -rf "$work"/{dist,site,home}
mkdir -p "$work"/{apt/lists/partial,apt/archives/partial,root,home}

if [ ! -e "$work/root/usr/bin/python3.11" ]; then
  touch "$work/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State=$work/apt" -o "Dir::State::status=$work/apt/status" -o "Dir::Cache=$work/apt")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends python3.11 libstdc++6 >/dev/null
  for package in "$work"/apt/archives/*.deb; do dpkg -x "$package" "$work/root"; done
fi

"$python" -m build --wheel --outdir "$work/dist" . >/dev/null
"$python" -m pip install --quiet --target "$work/site" --only-binary :all: --python-version 3.11 \
  --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
  --platform manylinux_2_34_aarch64 --platform manylinux2014_aarch64 \
  "$(ls "$work"/dist/*.whl)[report]"

env -u OPENBLAS_CORETYPE "$python" -m tests.benchmarks.aarch64 "$work/home" \
  qemu-aarch64-static -cpu cortex-a53 -L "$work/root" -E "PYTHONPATH=$work/site" \
  "$work/root/usr/bin/python3.11" -P -m dayshape
