"""Builds the image with buildah, on a Debian base made on the spot, so that no registry is needed."""

import ssl
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
BASE, IMAGE = "helm-guardian-test-base", "helm-guardian-test"
_DEBIAN_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


def buildah(*arguments: str | Path) -> str:
    return subprocess.run(["buildah", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def make_base() -> None:
    """Makes the base image, which is kept for the next build."""
    if not subprocess.run(["buildah", "inspect", "--type=image", BASE], capture_output=True).returncode:
        return
    with tempfile.TemporaryDirectory() as folder:
        archive, packages = Path(folder) / "base.tar", "--include=python3,python3-venv,ca-certificates"
        subprocess.run(["mmdebstrap", "--variant=apt", packages, "bookworm", archive], check=True)
        container = buildah("from", "scratch")
        try:
            buildah("add", "--quiet", container, archive, "/")
            trust = (f"--env={name}={_DEBIAN_BUNDLE}" for name in ("PIP_CERT", "SSL_CERT_FILE"))
            buildah("config", *trust, container)
            buildah("commit", "--quiet", container, BASE)
        finally:
            buildah("rm", container)


def build() -> None:
    command = ["buildah", "bud", "--isolation=chroot", "--pull-never", f"--build-arg=BASE={BASE}", f"--tag={IMAGE}"]
    if bundle := ssl.get_default_verify_paths().cafile:  # a package mirror may have an authority of its own
        command.append(f"--volume={Path(bundle).resolve()}:{_DEBIAN_BUNDLE}:ro")
    subprocess.run([*command, str(ROOT)], check=True)


if __name__ == "__main__":
    make_base()
    began = time.monotonic()
    build()
    print(f"Built {IMAGE} in {time.monotonic() - began:.0f}s: {buildah('images', '--format={{.Size}}', IMAGE)}")
