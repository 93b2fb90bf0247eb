#!/usr/bin/env bash
# Build the Dockerfile without a Docker engine or a container registry, and run Cloud Build's smoke test in the result.
#
# The Python packages are the real ones. The three base images are stand-ins: a minimal Debian with its Python 3.11,
# and placeholder files for Beam's boot program and Google's launcher. Needs root on Debian or Ubuntu.
# Arguments go to `buildah build`; with any (such as --target=dependencies), the script only builds.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$PWD/.tools/image
image=localhost/tftflow:check
export PATH=$PWD/.tools/buildah/bin:$PATH BUILDAH_ISOLATION=chroot
export CONTAINERS_CONF=$work/containers.conf CONTAINERS_STORAGE_CONF=$work/storage.conf

configure_buildah() {
    mkdir -p "$work"
    # buildah's default limits are above what an unprivileged sandbox may set.
    cat >"$CONTAINERS_CONF" <<END
[containers]
default_ulimits = ["nofile=$(ulimit -Sn):$(ulimit -Hn)", "nproc=$(ulimit -Su):$(ulimit -Hu)"]
END
    sed -i 's/unlimited/-1/g' "$CONTAINERS_CONF"
    cat >"$CONTAINERS_STORAGE_CONF" <<END
[storage]
driver = "${STORAGE_DRIVER:-overlay}"
graphroot = "$work/storage"
runroot = "$work/run"
END
    echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$work/policy.json"
}

make_stand_in() {
    local root=$work/rootfs container program
    if [ ! -x "$root/usr/bin/python" ]; then
        debootstrap --variant=minbase --include=python3,python3-venv,python-is-python3,ca-certificates bookworm "$root"
    fi
    rm -f "$root"/var/cache/apt/archives/*.deb
    # pip inside the build trusts what this machine trusts.
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
    for program in opt/apache/beam/boot opt/google/dataflow/python_template_launcher; do
        printf '#!/bin/sh\necho "a stand-in, not the real program" >&2\nexit 1\n' |
            install -D -m 755 /dev/stdin "$root/$program"
    done
    container=$(buildah from scratch)
    buildah copy --quiet "$container" "$root" /
    buildah config --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt --env PATH=/usr/sbin:/usr/bin "$container"
    buildah commit --quiet --rm --signature-policy "$work/policy.json" "$container" localhost/stand-in
}

run_smoke_test() {
    container=$(buildah from --pull=never --signature-policy "$work/policy.json" "$image")
    trap 'buildah rm "$container" >/dev/null' EXIT
    buildah run --volume "$PWD/scripts:/scripts:ro" "$container" -- bash /scripts/smoke_test.sh
    buildah images --format 'Image size, not compressed: {{.Size}}' "$image"
}

scripts/install_tools.sh image
configure_buildah
buildah inspect --type image localhost/stand-in >/dev/null 2>&1 || make_stand_in
buildah build --layers --pull=never --network=host --signature-policy "$work/policy.json" \
    --build-arg={PYTHON,BEAM,LAUNCHER}_IMAGE=localhost/stand-in --build-arg=IMAGE=$image --tag $image "$@" .
[ $# -gt 0 ] || run_smoke_test
