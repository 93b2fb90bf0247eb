#!/usr/bin/env bash
# Install the programs that some checks need. What is already there is left alone.
#
#   install_tools.sh          for the tests: Terraform, its Google provider and TFLint, gcloud, Chromium, csv-spectrum
#   install_tools.sh image    for `make image-check`: buildah, debootstrap and netavark
#
# conda-forge's and npm's packages go into .tools/, and Debian's onto the system.
set -euo pipefail
cd "$(dirname "$0")/.."

from_conda_forge() {
    local prefix=$PWD/.tools/$1
    shift
    # The stamp is written last, so an interrupted install is done again.
    [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is not on PATH. Install it, then run this again to get: $*" >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
    echo "$*" >"$prefix/.installed"
}

from_debian() {
    local apt=(apt-get -qq -o DPkg::Lock::Timeout=600)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends "$@"
}

case "${1:-tests}" in
tests)
    from_conda_forge terraform terraform "terraform-provider-google=7" tflint
    command -v chromium >/dev/null || from_debian chromium
    command -v gcloud >/dev/null || from_conda_forge gcloud google-cloud-sdk
    command -v npm >/dev/null || from_conda_forge node nodejs
    [ -d .tools/npm/node_modules/csv-spectrum ] ||
        PATH=$PATH:$PWD/.tools/node/bin npm install --silent --ignore-scripts --prefix .tools/npm csv-spectrum@2.0.0
    ;;
image)
    from_conda_forge buildah buildah
    dpkg -s debootstrap netavark >/dev/null 2>&1 || from_debian debootstrap netavark
    ;;
*)
    echo "usage: $0 [tests|image]" >&2
    exit 2
    ;;
esac
