"""Installs each package as a user would, connects a host, upgrades, and clears the caches."""

import shutil
import sys
import time
import unittest

from releases import COMMAND, NAME, old_and_new
from user import User


def is_native(path):
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"


class Installing(unittest.TestCase):
    def setUp(self):
        self.old, self.new = old_and_new()
        self.user = User(self.addCleanup)
        self.user.registry.add(self.old)
        self.started = time.monotonic()

    def use_and_connect(self, *cli):
        """Connects the host and calls a tool, both through the host and from the command line."""
        printed = self.user.run(*cli, "connect", "cursor")
        self.assertEqual(self.user.use_host(), self.old.version)
        seconds = time.monotonic() - self.started
        print(f"a host answered after {seconds:.1f} s ... ", end="", file=sys.stderr)
        echo = "call", "demo", "echo", "message=hi there", "--text"
        self.assertEqual(self.user.run(*cli, *echo), "hi there\n")
        self.assertEqual(self.user.try_run(*cli, "--no-such-flag").returncode, 2)

        program = self.user.entry()["command"]
        self.assertTrue(is_native(program))
        is_copy = program == str(self.user.home / ".mcp-on-demand/bin" / COMMAND)
        self.assertEqual(f"program: {program}\n" in printed, is_copy, printed)
        self.user.stop_servers()

    def clear_caches(self):
        for name in ".npm", ".cache", ".local/pipx/.cache":
            shutil.rmtree(self.user.home / name, ignore_errors=True)

    def assert_host_is_upgraded(self):
        self.clear_caches()
        self.assertEqual(self.user.use_host(), self.new.version)

    def test_npm(self):
        self.user.run("npm", "install", "--global", NAME)
        self.assertTrue(is_native(self.user.which(COMMAND)))
        self.use_and_connect(COMMAND)
        self.user.registry.add(self.new)
        # The command then needs Node, which is not on the host's PATH.
        self.user.run("npm", "install", "--global", "--ignore-scripts", NAME)
        self.assertFalse(is_native(self.user.which(COMMAND)))
        self.assert_host_is_upgraded()

        for _ in range(2):
            self.user.run("npm", "rebuild", "--global", NAME)
            self.assertTrue(is_native(self.user.which(COMMAND)))
        shutil.rmtree(self.user.home / ".nvm")
        self.user.stop_daemon()
        self.assert_host_is_upgraded()

    def test_npm_from_one_file_without_scripts(self):
        install = "npm", "install", "--global", "--offline", "--ignore-scripts"
        self.user.run(*install, self.old.platform_package)
        self.assertTrue(is_native(self.user.which(COMMAND)))
        self.use_and_connect(COMMAND)
        self.user.run(*install, self.new.platform_package)
        self.assert_host_is_upgraded()

    def test_npm_without_the_platforms_package_names_it(self):
        self.user.run("npm", "install", "--omit=optional", NAME)
        done = self.user.try_run(self.user.home / "node_modules/.bin" / COMMAND, "list")
        self.assertEqual(done.returncode, 3, done)
        self.assertIn(f"{NAME}-linux-x64", done.stderr)

    def test_pnpm(self):
        self.user.run("pnpm", "add", "--global", NAME)
        self.use_and_connect(COMMAND)
        self.user.registry.add(self.new)
        self.user.run("pnpm", "add", "--global", f"{NAME}@{self.new.version}")
        self.assert_host_is_upgraded()

    def test_npx(self):
        self.use_and_connect("npx", "--yes", NAME)
        self.clear_caches()
        # The daemon has lost its file, and still starts the server.
        self.assertEqual(self.user.use_host(), self.old.version)
        self.user.stop_servers()
        self.user.registry.add(self.new)
        self.user.run("npx", "--yes", f"{NAME}@latest", "list")
        self.assert_host_is_upgraded()

    def test_uvx(self):
        self.use_and_connect("uvx", "--find-links", self.old.folder, NAME)
        self.user.run("uvx", "--find-links", self.new.folder, f"{NAME}@latest", "list")
        self.assert_host_is_upgraded()

    def test_uv_tool(self):
        self.user.run("uv", "tool", "install", self.old.file("*.whl"))
        self.use_and_connect(COMMAND)
        self.assertEqual(self.user.entry()["command"], str(self.user.which(COMMAND)))
        self.user.run("uv", "tool", "install", self.new.file("*.whl"))
        self.assert_host_is_upgraded()

    def test_pipx(self):
        install = "pipx", "install", "--backend", "pip", "--force"
        self.user.run(*install, self.old.file("*.whl"))
        self.assertTrue(is_native(self.user.which(COMMAND)))
        self.use_and_connect(COMMAND)
        self.user.run(*install, self.new.file("*.whl"))
        self.assert_host_is_upgraded()

    def test_pipx_run(self):
        run = "pipx", "run", "--backend", "uv", "--spec"
        self.use_and_connect(*run, self.old.file("*.whl"), NAME)
        self.user.run(*run, self.new.file("*.whl"), NAME, "list")
        self.assert_host_is_upgraded()

    def test_archive(self):
        def unpack(release):
            archive = release.file("*.tar.gz")
            self.user.run("tar", "-xzf", archive)
            return self.user.home / archive.name.removesuffix(".tar.gz")

        old = unpack(self.old)
        self.use_and_connect(old / COMMAND)
        shutil.rmtree(old)
        new = unpack(self.new)
        self.user.run(new / COMMAND, "list")
        shutil.rmtree(new)
        self.assert_host_is_upgraded()
