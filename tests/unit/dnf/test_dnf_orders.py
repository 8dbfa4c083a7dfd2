from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf import rpm, transaction
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf.commands import DnfPlan
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.model import Family, Order

LIBRARY, DIRECT = "libnvidia-fmdrv", "nvidia-fabricmanager-direct"


class Offer:
    """The fabric manager 4 needs a later driver than any here."""

    builds = rpm.parse(
        "\n".join([f"{LIBRARY} 3:630.1-1 x86_64", *(f"{DIRECT} 0:{major}.0-1 x86_64" for major in (2, 3, 4))])
    )

    def available(self, names, sources=None):
        return [build for build in self.builds if build.name in names]

    def plan(self, arguments):
        if f"{DIRECT}-4.0-1.x86_64" in arguments:
            raise GpunodeError("nothing provides libnvidia-fmdrv >= 640")
        return DnfPlan(tuple(build for build in self.builds if str(build) in arguments))


def test_a_companion_moves_to_its_newest_build_that_resolves(changes, rpmdb):
    rpmdb(f"{LIBRARY} 3:620.1-1 x86_64", f"{DIRECT} 0:2.0-1 x86_64")
    family = Family("driver", None, (LIBRARY,), ("*nvidia*",), "version", "580", (DIRECT,))
    order = Order(family, "630.1", (LIBRARY,), (DIRECT,), renewed=(DIRECT,))
    with transaction.resolved(changes, Offer(), order, ["cuda"]) as found:
        assert [build.upstream for build in found.plan.incoming] == ["630.1", "3.0"]
