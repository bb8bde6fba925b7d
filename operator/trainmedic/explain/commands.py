"""Builds commands for a person to paste. They reach the same cluster and namespace as the one that printed them."""

import shlex
from dataclasses import dataclass

PATCH_FLAG = '-p "$('


@dataclass(frozen=True)
class CommandBuilder:
    job: str
    namespace: str
    program: str = "kubectl trainmedic"
    context: str | None = None
    kubeconfig: str | None = None

    def kubectl(self, *words: str, namespaced: bool = True) -> str:
        return f"kubectl {self._join_with_flags(words, namespaced)}"

    def trainmedic(self, *words: str, namespaced: bool = True) -> str:
        return f"{self.program} {self._join_with_flags(words, namespaced)}"

    def explain(self, *flags: str) -> str:
        return self.trainmedic("explain", self.job, *flags)

    def merge(self, patch: str) -> str:
        return self.kubectl("patch", "tj", self.job, "--type=merge", "-p", patch)

    def verify(self, folder: str, pattern: str | None) -> str:
        """This is never given as a kubectl plugin, because a machine that mounts the volume may lack kubectl."""
        return shlex.join(["trainmedic", "verify", folder, *([f"--pattern={pattern}"] if pattern else [])])

    @property
    def watch(self) -> str:
        return self.kubectl("get", "tj", self.job, "--watch")

    @property
    def resume(self) -> str:
        return self.merge('{"spec":{"suspend":false}}')

    @property
    def make_permanent(self) -> str:
        """The command builds the patch when it runs, so the patch is never stale and a second run does no harm."""
        return f'{self.kubectl("patch", "tj", self.job, "--type=json")} {PATCH_FLAG}{self.explain("--patch")})"'

    @property
    def cure_manifest(self) -> str:
        """This prints the changed manifest, and touches nothing in the cluster."""
        return f'kubectl patch --local -f MANIFEST -o yaml --type=json {PATCH_FLAG}{self.explain("--patch")})"'

    def _join_with_flags(self, words: tuple[str, ...], namespaced: bool) -> str:
        flags = {"--context": self.context, "--kubeconfig": self.kubeconfig}
        cluster = [f"{flag}={value}" for flag, value in flags.items() if value]
        return shlex.join([*words, *(["-n", self.namespace] if namespaced else []), *cluster])
