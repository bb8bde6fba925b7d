"""Building with buildah, which needs no engine and, with a base made from Debian's packages, no registry."""

import zlib
from pathlib import Path

from hack.images import pip_settings
from hack.images.recipes import Recipe
from hack.localcluster import cache, debian
from hack.localcluster.commands import run, say

SUITE = "bookworm"
PACKAGES = "apt,python3,python3-venv,libstdc++6"  # Wheels with C++ inside expect the system's runtime.
LOCAL_BASE = f"localhost/trainmedic-base:{SUITE}-{zlib.crc32(PACKAGES.encode()):08x}"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

# Mounts made under this prefix vanish with the command, however it ends.
OWN_MOUNTS = ("unshare", "--mount")


def build(recipe: Recipe, repository: Path, base: str, scratch: Path, archive: Path) -> None:
    debian.install_missing({"buildah": "buildah"})
    settings = pip_settings.of_this_machine()
    _buildah(
        scratch,
        "build",
        "--layers",
        "--isolation=chroot",
        f"--build-arg=BASE={base or _local_base(scratch)}",
        *([] if base else ["--pull-never"]),
        *pip_settings.secret_options(settings, settings.get("cert"), scratch),
        *(f"--volume={path}:{path}:ro" for path in sorted(pip_settings.local_paths(settings)) if path.exists()),
        f"--file={repository / recipe.dockerfile}",
        f"--tag={recipe.tag}",
        str(repository / recipe.context),
    )
    _buildah(scratch, "push", recipe.tag, f"docker-archive:{archive}:{recipe.tag}")


def _local_base(scratch: Path) -> str:
    if LOCAL_BASE in _buildah(scratch, "images", "--format={{.Name}}:{{.Tag}}").split():
        return LOCAL_BASE
    say(f"Making a base image from Debian {SUITE}. This is done once.")
    debian.install_missing({"mmdebstrap": "mmdebstrap"})
    if not KEYRING.exists():
        debian.install(["debian-archive-keyring"])
    root = scratch / "base.tar"
    unwanted = [f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "info", "locale", "man")]
    options = ["--variant=essential", f"--include={PACKAGES}", "--dpkgopt=force-unsafe-io", *unwanted]
    # It copies these two in from the machine.
    options.append('--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname"')
    run([*OWN_MOUNTS, "mmdebstrap", *options, SUITE, root])
    container = _buildah(scratch, "from", "scratch").strip()
    _buildah(scratch, "add", container, str(root), "/")
    _buildah(scratch, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    _buildah(scratch, "commit", "--rm", container, LOCAL_BASE)
    return LOCAL_BASE


def _buildah(scratch: Path, *arguments: str) -> str:
    store = cache.section("images")
    storage = [f"--root={store}/store", f"--runroot={store}/run", "--storage-driver=overlay"]
    return run([*OWN_MOUNTS, "buildah", *storage, *arguments], env={"TMPDIR": str(scratch)})
