# Sourced by the other scripts from the repository's root. It gets whatever is missing, saying so first.

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# install_system WHAT APT_PACKAGES DNF_PACKAGES PACMAN_PACKAGES
install_system() {
    local command sudo=
    if has apt-get; then
        command="apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $2"
    elif has dnf; then
        command="dnf install -y $3"
    elif has pacman; then
        command="pacman -S --needed --noconfirm $4"
    else
        die "$1 is missing. Install it (Debian calls it $2) and run this again."
    fi
    if [ "$(id -u)" != 0 ]; then
        has sudo || die "$1 is missing. Run this as root, then try again: $command"
        sudo=sudo
    fi
    say "$1 is missing. Installing it${sudo:+ with sudo}: $command"
    $sudo sh -c "$command" || die "$1 could not be installed. Install it yourself and run this again."
}

# install_debian WHAT APT_PACKAGES
install_debian() {
    has apt-get || die "$1 is missing. Install it (Debian calls it $2) and run this again."
    install_system "$1" "$2"
}

get_compilers() {
    has cargo || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    has cargo || die "Rust is missing. Install it from https://rustup.rs and run this again."
    [ -n "${CXX:-}" ] || has c++ || install_system "A C++ compiler" g++ gcc-c++ gcc
}

# Activates .venv. PYTHON chooses the interpreter that it is made with.
get_python() {
    local python=${PYTHON:-python3}
    if ! .venv/bin/python -c 'import pip' 2>/dev/null; then
        has "$python" || install_system Python "python3 python3-venv" python3 python
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            die "$python is older than 3.11, which onnxruntime needs. Set PYTHON to a newer one."
        "$python" -c 'import ensurepip' 2>/dev/null || install_system "Python's venv module" python3-venv python3 python
        say "Creating a Python environment in .venv"
        "$python" -m venv .venv
    fi
    export VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH
}

get_vulkan() {
    if [ "$(python scripts/probe_vulkan.py)" = "no loader" ]; then
        install_system "The Vulkan loader" libvulkan1 vulkan-loader vulkan-icd-loader
    fi
    if [ "$(python scripts/probe_vulkan.py)" != ready ]; then
        local chosen=${VK_DRIVER_FILES:-${VK_ICD_FILENAMES:-}}
        [ -z "$chosen" ] || die "The Vulkan driver that the environment names, $chosen, has no device."
        say "No Vulkan driver has a device. Mesa has drivers for AMD and Intel, and lavapipe, which runs on the CPU."
        install_system "A Vulkan driver" mesa-vulkan-drivers mesa-vulkan-drivers "vulkan-swrast vulkan-radeon vulkan-intel"
        [ "$(python scripts/probe_vulkan.py)" = ready ] || die "Vulkan still has no device. vulkaninfo may say why."
    fi
}

# The C API's test program is a Vulkan application.
get_vulkan_headers() {
    echo '#include <vulkan/vulkan.h>' | ${CC:-cc} -E - >/dev/null 2>&1 ||
        install_system "Vulkan's C header" libvulkan-dev "vulkan-headers vulkan-loader-devel" vulkan-headers
}

# Puts conda-forge's .NET SDK on the PATH, with its telemetry and its checks for updates turned off.
get_dotnet() {
    local prefix=$PWD/target/dotnet/sdk
    if [ ! -x "$prefix/lib/dotnet/dotnet" ]; then
        has micromamba || die "micromamba is missing. It installs the .NET SDK from conda-forge."
        say "Installing the .NET SDK in $prefix"
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge dotnet-sdk=10
    fi
    export DOTNET_ROOT=$prefix/lib/dotnet PATH=$prefix/lib/dotnet:$PATH DOTNET_CLI_HOME=$PWD/target/dotnet/home
    export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=1 DOTNET_NOLOGO=1
    export DOTNET_SKIP_WORKLOAD_INTEGRITY_CHECK=1 DOTNET_GENERATE_ASPNET_CERTIFICATE=0 DOTNET_ADD_GLOBAL_TOOLS_TO_PATH=0
    # It then needs no ICU, and leaves no servers running.
    export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 MSBUILDDISABLENODEREUSE=1 UseSharedCompilation=false
}

# get_packages REQUIREMENTS_FILE
get_packages() {
    local installed=.venv/installed-${1//\//-}
    if ! cmp -s "$1" "$installed"; then
        say "Installing the Python packages of $1 into .venv"
        python -m pip install --quiet --requirement "$1"
        cp "$1" "$installed"
    fi
}

# get_vonnx CARGO_PROFILE
get_vonnx() {
    say "Building vonnx and installing it into .venv. The first build takes several minutes."
    MATURIN_PEP517_ARGS="--profile $1" python -m pip install --quiet .
}

# Most of the time goes to compiling shaders, on one core for each test.
run_pytest() {
    python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
}

# Writes LICENSE-THIRD-PARTY.txt, which pyproject.toml and the release's archives then take along with our own licences.
write_notices() {
    local version=0.9.3
    local tool=target/tools/bin/cargo-about
    if [ "$($tool --version 2>/dev/null)" != "cargo-about $version" ]; then
        say "Installing cargo-about in target/tools"
        # Only its matching of texts gains by being optimised.
        cargo install --quiet --locked --debug --root target/tools --features cli \
            --config profile.dev.debug=false --config profile.dev.package.spdx.opt-level=2 "cargo-about@$version"
    fi
    say "Collecting the licences of what vonnx links"
    cargo fetch --quiet --locked
    # The plugin carries the command, so it has every dependency.
    $tool generate --frozen --fail --manifest-path crates/vonnx-ort/Cargo.toml --config scripts/licences/about.toml \
        --output-file LICENSE-THIRD-PARTY.txt scripts/licences/about.hbs
}

# set_up REQUIREMENTS_FILE
set_up() {
    get_compilers
    get_python
    get_vulkan
    get_packages "$1"
    export ORT_DISABLE_TELEMETRY=1
}
