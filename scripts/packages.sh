# Which packages this distribution has for each need. Nothing here installs anything.

# Prints "jammy" (22.04), "noble" (24.04) and so on, also on derivatives; on Debian, nothing.
ubuntu_release() {
    sed -n 's/^UBUNTU_CODENAME=//p' "${os_release:-/etc/os-release}" 2>/dev/null | tr -d '"'
}

# NEED: prints its packages.
packages_for() {
    local ubuntu
    ubuntu=$(ubuntu_release) || true
    case "$1:$ubuntu" in
    # Debian 12's plain cargo is 1.63, too old for bgrep's dependencies. Ubuntu's is 1.75.
    cargo:) echo cargo-web ;;
    cargo:*) echo cargo ;;
    # There clang uses GCC 12's C++ library once any part of GCC 12 is installed, but g++ is 11.
    clang:jammy) echo clang g++ llvm-dev libstdc++-12-dev ;;
    clang:*) echo clang g++ llvm-dev ;;
    # Not linux-tools-$(uname -r), which exists only for Ubuntu's own kernels.
    perf:) echo linux-perf ;;
    perf:*) echo linux-tools-generic ;;
    # Ubuntu has Chromium only as a snap.
    chromium:) echo chromium chromium-driver ;;
    chromium:*) ;;
    headers:) echo linux-headers-amd64 linux-headers-6.12-amd64 ;;
    headers:*) echo linux-headers-generic ;;
    *) return 1 ;;
    esac
}
