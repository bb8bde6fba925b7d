"""Installing the cluster's programs into the cache."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from hack.localcluster import cache, debian
from hack.localcluster.commands import ClusterError, find_program, run, say, search_path

CONDA_PROGRAMS = ("micromamba", "mamba", "conda")
USUAL_KUBERNETES = "1.34"
KUBERNETES = os.environ.get("TRAINMEDIC_KUBERNETES") or USUAL_KUBERNETES
CONDA_PACKAGES = (
    *(f"kubernetes-{part}={KUBERNETES}" for part in ("server", "node", "client")),
    "kubernetes-helm",
    "cni-plugins",
    "coredns",
    "etcd",
    "openssl>=3",
    "runc",
)
# Program -> Debian package. conda-forge has none of these.
UNPACKED = {
    "containerd": "containerd",
    "containerd-shim-runc-v2": "containerd",
    "ctr": "containerd",
    "busybox": "busybox-static",
}
INSTALLED = {
    "ip": "iproute2",
    "iptables": "iptables",
    "mount": "mount",
    "nsenter": "util-linux",
    "unshare": "util-linux",
}


def conda_prefix() -> Path:
    return cache.section("tools") / ("conda" if KUBERNETES == USUAL_KUBERNETES else f"conda-{KUBERNETES}")


def program(name: str) -> Path:
    return conda_prefix() / "bin" / name


def path() -> str:
    """The PATH of the cluster's own processes."""
    unpacked = cache.section("tools") / "debian"
    return f"{conda_prefix()}/bin:{unpacked}/usr/bin:{unpacked}/bin:{search_path()}"


def client_folder() -> Path:
    """kubectl and helm alone, so that our openssl and the rest shadow nothing on a person's PATH."""
    return conda_prefix() / "clients"


def has_conda_tools() -> bool:
    return _has_packages(conda_prefix(), CONDA_PACKAGES)


def tools_bin() -> Path:
    """The folder that holds kubectl and helm, installed if need be."""
    provide(conda_prefix(), CONDA_PACKAGES, _create_conda_prefix)
    return client_folder()


def install_node_tools() -> None:
    if find_program("apt-get"):
        debian.install_missing(INSTALLED)
        provide(cache.section("tools") / "debian", sorted(set(UNPACKED.values())), debian.unpack)


def _has_packages(folder: Path, packages: Sequence[str]) -> bool:
    receipt = folder / "receipt"
    return receipt.exists() and receipt.read_text().split() == list(packages)


def provide(folder: Path, packages: Sequence[str], install: Callable[[Sequence[str], Path], None]) -> None:
    """The receipt is written last, so an interrupted installation is begun again."""
    with cache.locked("tools"):
        if _has_packages(folder, packages):
            return
        say(f"Fetching into {folder}: {', '.join(packages)}")
        cache.remove_tree(folder)
        install(packages, folder)
        (folder / "receipt").write_text("\n".join(packages))


def find_conda() -> str | None:
    # Set up by its shell hook, conda is a function and not on PATH.
    candidates = [*CONDA_PROGRAMS, os.environ.get("MAMBA_EXE", ""), os.environ.get("CONDA_EXE", "")]
    return next((found for name in candidates if name and (found := find_program(name))), None)


def _create_conda_prefix(packages: Sequence[str], prefix: Path) -> None:
    conda = find_conda()
    if conda is None:
        raise ClusterError("Install micromamba, mamba or conda: Kubernetes comes from conda-forge.")
    # Its downloads would otherwise stay in the user's home.
    scratch = prefix.with_name("conda-scratch")
    private = {"CONDA_PKGS_DIRS": f"{scratch}/pkgs", "MAMBA_ROOT_PREFIX": str(scratch), "CONDA_REGISTER_ENVS": "false"}
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    try:
        run([conda, "create", *options, "--prefix", prefix, *packages], env=private)
    finally:
        cache.remove_tree(scratch)
    client_folder().mkdir()
    for name in ("helm", "kubectl"):
        (client_folder() / name).symlink_to(program(name))
