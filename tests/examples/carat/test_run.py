"""./run, on a project of one file and with stand-ins for the package manager.

CARAT_TEST_BASH names another bash to run it with, such as a 3.2 like that of macOS.
"""

import os
import shutil
import subprocess

from support import ROOT, TIMEOUT, ProgramTest

PROJECT = b"""cmake_minimum_required(VERSION 3.25)
project(small NONE)
add_custom_command(OUTPUT stamp COMMAND cp ${CMAKE_SOURCE_DIR}/program bin/carat
  COMMAND touch stamp DEPENDS program)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_custom_target(carat DEPENDS stamp)
"""
TOOLS = {
    "project/program": 'printf "%s|" "$PWD" "$@"; cat; exit 3',
    "tools/dpkg-query": 'for name; do [ "$name" = "$ABSENT" ] || echo "$name installed"; done',
    "tools/apt-get": 'cat; echo "$*" >>"$HOME/apt.log"; exit ${APT_STATUS:-0}',
    "tools/sudo": 'exec "$@"',
}


class RunTest(ProgramTest):
    def setUp(self):
        super().setUp()
        if not shutil.which("ninja"):
            self.skipTest("needs Ninja")
        self.project = self.write("project/CMakeLists.txt", PROJECT).parent
        shutil.copy(ROOT / "run", self.project)
        for name, script in TOOLS.items():
            self.tool(name, script)
        if bash := os.environ.get("CARAT_TEST_BASH"):
            (self.folder / "tools/bash").symlink_to(bash)
        self.environment["PATH"] = f"{self.folder}/tools:{os.environ['PATH']}"

    def tool(self, name, script):
        self.write(name, f"#!/bin/sh\n{script}\n".encode()).chmod(0o755)

    def add_to_project(self, text):
        shutil.copytree(ROOT / "cmake", self.project / "cmake", dirs_exist_ok=True)
        self.write("project/CMakeLists.txt", PROJECT + text + b"\n")

    def script(self, *arguments, code, path="project/run"):
        result = subprocess.run(
            [path, *arguments],
            cwd=self.folder,
            env=self.environment,
            input="piped",
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        self.assertEqual(result.returncode, code, result.stderr)
        return result.stdout, result.stderr

    def test_the_first_run_installs_and_builds_and_the_next_is_silent(self):
        self.environment["ABSENT"] = "libedit-dev"
        expected = f"{self.folder.resolve()}|chat|two words|piped"
        out, err = self.script("chat", "two words", code=3)
        self.assertEqual(out, expected)
        self.assertRegex(err, r"installing libedit-dev\n.*building")
        self.assertRegex(
            (self.folder / "apt.log").read_text(), r"update\n.*install.* libedit-dev\n"
        )
        self.assertEqual(self.script("chat", "two words", code=3), (expected, ""))
        self.assertEqual(self.script("build", code=0), ("", ""))

    def test_cuda_is_built_for_what_the_toolkit_and_the_card_allow(self):
        nvcc = '[ $1 = --version ] && echo "release $CUDA, V" || printf "compute_%s\\n" 61 86 90'
        self.tool("tools/nvcc", nvcc)
        self.tool("tools/nvidia-smi", 'echo "${CARD:?}"')
        self.environment.pop("CUDAARCHS", None)
        for cuda, card, setting in [
            ("11.8", "8.6", "CARAT_CUDA:.*=OFF"),
            ("12.0", "8.6", "ARCHITECTURES:.*=86-real"),  # `native` would need a new enough driver
            ("12.0", "9.0\n6.1\n8.6\n9.0", "ARCHITECTURES:.*=86-real;90-real"),
            ("12.0", "NVML library version: 580.6", "ARCHITECTURES:.*=75-virtual;90-real"),
            ("12.0", "6.1", "ARCHITECTURES:.*=75-virtual;90-real"),
            ("12.0", "", "ARCHITECTURES:.*=75-virtual;90-real"),
            ("12.0", "12.0", "ARCHITECTURES:.*=90"),
        ]:
            self.environment |= {"CUDA": cuda, "CARD": card}
            self.assertEqual("CPU only" in self.script("build", code=0)[1], cuda == "11.8")
            self.assertRegex((self.project / "build/CMakeCache.txt").read_text(), setting + "\n")
            shutil.rmtree(self.project / "build")

    def test_an_nvcc_that_rejects_the_host_compiler_is_reported(self):
        self.tool("tools/nvcc", '[ $1 = --version ] && echo "release 12.0, V" || exit 1')
        self.add_to_project(b"include(cmake/Cuda.cmake)")
        self.assertRegex(self.script("build", code=0)[1], "(?s)CPU only.*nvcc.*CUDAHOSTCXX")

    def test_a_failure_of_cuda_blames_no_package_and_is_not_remembered(self):
        self.tool("tools/nvcc", 'echo "release 12.0, V"')
        self.add_to_project(b"set(CMAKE_CUDA_COMPILER absent)\ninclude(cmake/Cuda.cmake)")
        err = self.script("build", code=1)[1]
        self.assertIn("-DCARAT_CUDA=OFF", err)
        self.assertNotIn("libxsimd-dev", err)
        self.assertFalse((self.project / "build/CMakeCache.txt").exists())

    def test_it_finds_its_project_through_links(self):
        (self.folder / "tools/first").symlink_to("../project/run")
        (self.folder / "second").symlink_to(self.folder / "tools/first")
        self.script("build", code=0, path="./second")
        self.assertTrue((self.project / "build/bin/carat").exists())

    def test_a_failed_installation_names_the_command(self):
        self.environment |= {"ABSENT": "libfmt-dev", "APT_STATUS": "100"}
        self.assertIn("apt-get install libfmt-dev", self.script("build", code=1)[1])

    def test_a_missing_library_names_the_packages_and_can_be_mended(self):
        self.add_to_project(b"find_package(Absent REQUIRED)")
        self.assertRegex(self.script("build", code=1)[1], "(?s)Absent.*xsimd")
        for manager, command in [
            ("brew", "brew install .* libomp .*xsimd"),
            ("pacman", "pacman -S .* xsimd"),
            ("dnf", "dnf install .* xsimd-devel"),
        ]:
            if any(map(shutil.which, {"pacman", "dnf"} - {manager})):
                continue  # this machine's own may be preferred
            self.tool(f"tools/{manager}", "exit 0")
            self.assertRegex(self.script("build", code=1)[1], command)
        self.write("project/CMakeLists.txt", PROJECT)
        self.script("build", code=0)

    def test_a_failed_build_runs_nothing(self):
        self.script("build", code=0)
        (self.project / "program").unlink()
        out, err = self.script("chat", code=1)
        self.assertEqual(out, "")
        self.assertIn("the build failed", err)

    def test_bad_usage_exits_with_2(self):
        for arguments in ([], ["test", "--ful"], ["build", "more"]):
            self.assertIn("./run", self.script(*arguments, code=2)[1])
