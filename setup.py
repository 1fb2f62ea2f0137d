"""Builds the Python package. CMake makes the library and the command, which it brings along."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

VERSION = re.findall(r"#define MODEX_VERSION_\w+ (\d+)", Path("include/modex.h").read_text())
LIBRARY = f"libmodex.so.{VERSION[0]}"
COMMANDS = ["modex", "modex-run"]
NATIVE = Path("build-python/native")
# One wheel serves every later Python, from the first whose stable ABI has buffers.
STABLE_ABI = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")


class BuildWithLibrary(build_ext):
    def run(self) -> None:
        settings = ["-DBUILD_TESTING=OFF", "-DMODEX_EXAMPLES=OFF", "-DCMAKE_BUILD_TYPE=Release"]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        subprocess.run(["cmake", "-S", ".", "-B", NATIVE, *settings], check=True)
        subprocess.run(["cmake", "--build", NATIVE, "--parallel", jobs], check=True)
        super().run()
        package = Path(self.get_ext_fullpath("modex._core")).parent
        for source in (NATIVE / "lib" / LIBRARY, Path("include/modex.h")):
            (package / source.parent.name).mkdir(exist_ok=True)
            shutil.copy(source, package / source.parent.name)


setup(
    version=".".join(VERSION),
    setup_requires=[] if shutil.which("cmake") else ["cmake"],
    cmdclass={"build_ext": BuildWithLibrary},
    ext_modules=[
        Extension(
            "modex._core",
            sorted(map(str, Path("python/extension").glob("*.c"))),
            depends=["include/modex.h", *map(str, Path("python/extension").glob("*.h"))],
            include_dirs=["include"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
            py_limited_api=STABLE_ABI,
            extra_compile_args=["-std=c11", "-fvisibility=hidden"],
            extra_objects=[str(NATIVE / "lib" / LIBRARY)],
            # Not RUNPATH, which an older libmodex in LD_LIBRARY_PATH would come before.
            extra_link_args=["-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib"],
        )
    ],
    # The programs themselves: a wrapper in Python would slow every task's start.
    data_files=[("bin", [str(NATIVE / "bin" / command) for command in COMMANDS])],
    options={
        "build": {"build_base": "build-python"},
        "bdist_wheel": {"py_limited_api": "cp311"} if STABLE_ABI else {},
    },
)
