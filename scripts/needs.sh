# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts: installs what they need on Debian or Ubuntu, and says so.

BUILD_PACKAGES=(build-essential)
CLUSTER_PACKAGES=(libclang-dev libslurm-dev slurmctld slurmd slurm-client munge iproute2 libopenmpi-dev openmpi-bin libpmix-dev)
TEST_PACKAGES=(netbase patchelf openssh-server openssh-client gfortran gdb strace elfutils libc6-dbg python3-venv python3-yaml python3-jsonschema chromium qemu-system-x86 xz-utils bsdutils zstd curl sqlite3 nodejs default-jdk-headless)
# Test jobs run as another user, so this is not under a home directory.
CACHE=${WHYHUNG_CACHE:-/var/tmp/whyhung-cache-$UID}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

need_packages() {
	local package missing=()
	for package; do
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	echo "Installing with apt: ${missing[*]}" >&2
	as_root apt-get -qq update
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# need_python_tool NAME REQUIREMENT...: a virtual environment in $CACHE/NAME.
need_python_tool() {
	local place=$CACHE/$1
	shift
	[[ $(cat "$place/installed" 2>/dev/null) != "$*" ]] || return 0
	need_packages python3-venv
	echo "Installing with pip, into $place: $*" >&2
	(umask 022 && /usr/bin/python3 -m venv "$place" && "$place/bin/pip" install --quiet "$@")
	echo "$*" >"$place/installed"
}

# need_conda_tool NAME PACKAGE...: a conda-forge environment in $CACHE/NAME. Fails without micromamba.
need_conda_tool() {
	local place=$CACHE/$1
	shift
	[[ $(cat "$place/installed" 2>/dev/null) != "$*" ]] || return 0
	command -v micromamba >/dev/null || { echo "Not installing $*: that takes micromamba." >&2 && return 1; }
	echo "Installing from conda-forge, into $place: $*" >&2
	(umask 022 && micromamba create --quiet --yes --prefix "$place" --channel conda-forge "$@") && echo "$*" >"$place/installed"
}
