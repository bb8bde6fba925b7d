"""The images, and the files that each is made from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Recipe:
    tag: str
    dockerfile: str
    archive: str
    sources: tuple[str, ...]  # glob patterns; these and the paths above are relative to the repository
    context: str = "."
    parent: str | None = None  # the recipe whose image is this one's base

    def fingerprint(self, repository: Path, base: str) -> str:
        """Changes whenever a build might give another image, new releases of dependencies aside."""
        patterns = (self.dockerfile, ".dockerignore", *self.sources)
        if self.parent:
            base = RECIPES[self.parent].fingerprint(repository, base)
        digest = hashlib.sha256(f"{self.tag}\0{base}\0".encode())
        for file in sorted({file for pattern in patterns for file in repository.glob(pattern)}):
            name = file.relative_to(repository)
            if file.is_file() and "__pycache__" not in name.parts:
                digest.update(bytes(name) + b"\0" + hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()


def _framework_example(name: str, parent: str | None = None) -> Recipe:
    return Recipe(
        tag=f"localhost/trainmedic-{name}:dev",
        dockerfile="examples/frameworks.Dockerfile",
        archive=f"dist/trainmedic-{name}.tar",
        sources=(f"examples/{name}/train.py", f"examples/{name}/requirements.txt"),
        context=f"examples/{name}",
        parent=parent,
    )


RECIPES = {
    "operator": Recipe(
        tag="localhost/trainmedic:dev",
        dockerfile="Dockerfile",
        archive="dist/trainmedic-image.tar",
        sources=("pyproject.toml", "README.md", "LICENSE", "operator/**/*", "hack/build-supervisor"),
    ),
    "example": Recipe(
        tag="localhost/trainmedic-example:dev",
        dockerfile="examples/Dockerfile",
        archive="dist/trainmedic-example.tar",
        sources=("examples/*.py",),
    ),
    "huggingface": _framework_example("huggingface", parent="example"),
    "lightning": _framework_example("lightning", parent="example"),
    "tensorflow": _framework_example("tensorflow"),
    "jax": _framework_example("jax"),
}
