"""The recipe for Spack 1.0 and later. It builds the clone that it lies in."""

from pathlib import Path

from spack.package import EnvironmentModifications, depends_on, license, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage


class Modex(CMakePackage):
    """The business-card exchange of a parallel job: a library, and a server of PMI-1, PMI-2 and
    PMIx that starts any MPI under any launcher."""

    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT")

    version("1.2.0", branch="main")

    variant("pmix", default=True, description="Speak and serve PMIx")
    variant(
        "slurm", default=False, when="+pmix", description="Build the SPANK plug-in for this Slurm"
    )

    depends_on("c", type="build")
    depends_on("cmake@3.20:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("libevent@2.1.8:")
    depends_on("libsodium@1.0.18:")
    depends_on("xxhash@0.8:")
    depends_on("zstd@1.4.4:")
    # These two are loaded at run time, by the run path that Spack gives a link dependency.
    depends_on("hwloc@2:")
    depends_on("pmix@3.2:", when="+pmix")
    depends_on("slurm", when="+slurm")

    def cmake_args(self) -> list[str]:
        slurm = self.spec["slurm"].prefix.include if self.spec.satisfies("+slurm") else False
        return [
            self.define("CMAKE_INSTALL_LIBDIR", "lib"),
            self.define("BUILD_TESTING", False),
            self.define("MODEX_EXAMPLES", False),
            self.define_from_variant("MODEX_PMIX", "pmix"),
            self.define("MODEX_SLURM_INCLUDE_DIR", slurm),
        ]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.prepend_path("PATH", self.prefix.lib.modex.bin)
