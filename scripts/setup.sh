# Shared by scripts/run and scripts/test. Source it from the project's root.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

refresh_package_lists() {
    [ -n "${refreshed:-}" ] || as_root apt-get update -qq >&2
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
    refresh_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# No distribution packages it, and Debian 12's plain cargo is too old for its dependencies.
install_bgrep() {
    ! command -v bgrep >/dev/null || return 0
    command -v cargo >/dev/null || install_packages cargo-web || install_packages cargo
    cargo install --quiet --version 1.0.0 --root .venv/tools bgrep
}

# What `pudica run --all` needs: the guest, the compiler, and the cross-checks.
install_lab_packages() {
    install_bgrep
    install_packages aeskeyfind bc bison busybox bzip2 clang dwarves flex g++ libelf-dev \
        linux-source llvm-dev lz4 qemu-system-x86 xz-utils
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
