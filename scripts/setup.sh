# Shared by scripts/run and scripts/test. Source it from the project's root.

source "$(dirname "${BASH_SOURCE[0]}")/packages.sh"

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

refresh_package_lists() {
    [ -n "${refreshed:-}" ] || as_root apt-get update -qq >&2 || return
    refreshed=yes
}

# Installs those of the Debian or Ubuntu packages that are missing.
install_packages() {
    local missing=() package
    if ! command -v apt-get >/dev/null; then
        echo "No apt-get here; assuming that these are installed: $*" >&2
        return
    fi
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}" >&2
    refresh_package_lists || return
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# CARGO: whether it runs, and is as new as the oldest that bgrep has been built with.
can_build_bgrep() {
    [[ $("$1" --version 2>/dev/null) =~ ^cargo\ 1\.([0-9]+) ]] && [ "${BASH_REMATCH[1]}" -ge 75 ]
}

# No distribution packages it. It is built as the user, into .venv/tools.
install_bgrep() {
    ! command -v bgrep >/dev/null || return 0
    local path=$PATH
    if ! can_build_bgrep cargo; then
        install_packages $(packages_for cargo) || return
        path=/usr/bin:$PATH # ahead of an old or empty rustup
    fi
    echo "Building bgrep" >&2
    PATH=$path CARGO_PROFILE_RELEASE_LTO=false \
        cargo install --quiet --version 1.0.0 --root .venv/tools bgrep >&2
}

# The two scanners that give a second opinion. It tries for both, and fails if one is missing.
install_cross_checks() {
    local status=0
    command -v aeskeyfind >/dev/null || install_packages aeskeyfind || status=1
    install_bgrep || status=1
    return $status
}

# What `pudica run --all` needs besides: the guest and the compiler.
install_lab_packages() {
    # Ubuntu comes with busybox-static, which installing busybox would remove.
    command -v busybox >/dev/null || install_packages busybox
    install_packages bc bison bzip2 dwarves flex libelf-dev linux-source lz4 qemu-system-x86 \
        xz-utils $(packages_for clang)
}

make_venv() {
    local python=/usr/bin/python3
    install_packages gcc libc6-dev make openssl ca-certificates python3 python3-venv
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        install_packages python3.11 python3.11-venv
        python=python3.11
    fi
    [ -x .venv/bin/pip ] || "$python" -m venv .venv
}
