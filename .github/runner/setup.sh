#!/usr/bin/env bash
# Makes a bare Ubuntu machine a benchmark runner. Each step is skipped once it is done.
# usage, as root: RUNNER_TOKEN=... setup.sh https://github.com/OWNER/REPO
set -euo pipefail
url=${1:?name the repository, as https://github.com/OWNER/REPO}
here=$(cd "$(dirname "$0")" && pwd)
etc=${ETC:-/etc}
home=${RUNNER_HOME:-/opt/actions-runner}
export DEBIAN_FRONTEND=noninteractive

apt-get update -q
apt-get install -q -y ca-certificates curl git jq pciutils python3-venv
command -v docker >/dev/null || apt-get install -q -y docker.io
# An upgrade in the night would take the CPU, or change the driver under a run.
systemctl disable --now apt-daily.timer apt-daily-upgrade.timer

if [ -n "$(lspci -d 10de:)" ]; then
    if ! nvidia-smi >/dev/null 2>&1; then
        # The newest cards work only with the open modules, and those before Turing only without.
        kind=server
        ! grep -qE ' 030[02]: 10de:(1[ef]|[2-9])' <<<"$(lspci -n -d 10de:)" || kind=server-open
        apt-get install -q -y "linux-headers-$(uname -r)" "nvidia-driver-${DRIVER:-580}-$kind"
        echo "The driver is installed. Reboot, and run this again." >&2
        exit 3
    fi
    if ! command -v nvidia-ctk >/dev/null; then
        origin=https://nvidia.github.io/libnvidia-container
        key=$etc/apt/keyrings/nvidia-container-toolkit.asc
        curl -fsSL --create-dirs -o "$key" "$origin/gpgkey"
        echo "deb [signed-by=$key] $origin/stable/deb/\$(ARCH) /" \
            >"$etc/apt/sources.list.d/nvidia-container-toolkit.list"
        apt-get update -q
        apt-get install -q -y nvidia-container-toolkit
    fi
    if ! grep -qs nvidia "$etc/docker/daemon.json"; then
        nvidia-ctk runtime configure --runtime=docker
        systemctl restart docker
    fi
fi

id runner >/dev/null 2>&1 || useradd --create-home runner
usermod --append --groups docker runner
mkdir -p "$home"
cd "$home"
if [ ! -e config.sh ]; then
    tag=$(curl -fsSL https://api.github.com/repos/actions/runner/releases/latest | jq -r .tag_name)
    arch=$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
    curl -fsSL -o runner.tar.gz \
        "https://github.com/actions/runner/releases/download/$tag/actions-runner-linux-$arch-${tag#v}.tar.gz"
    tar -xzf runner.tar.gz
    rm runner.tar.gz
fi
if [ ! -e .runner ]; then
    bin/installdependencies.sh
    chown -R runner .
    # In a variable, since any user can read a command line.
    ACTIONS_RUNNER_INPUT_TOKEN=${RUNNER_TOKEN:?set it to a registration token} \
        runuser -u runner -- ./config.sh --unattended --replace --url "$url" --labels torchmatrix
fi
hook=$etc/torchmatrix/refuse-forks.sh
install -D -m 755 "$here/refuse-forks.sh" "$hook"
grep -qs ACTIONS_RUNNER_HOOK_JOB_STARTED .env || echo "ACTIONS_RUNNER_HOOK_JOB_STARTED=$hook" >>.env
[ -e .service ] || ./svc.sh install runner
./svc.sh start
