"""What the packages hold, and the glibc that they run on."""

import os
import re
import shutil
import subprocess
import unittest

from releases import BUILD, COMMAND, GLIBC, old_and_new
from user import TOOLS, User


class Contents(unittest.TestCase):
    def setUp(self):
        self.release, _ = old_and_new()
        self.user = User(self.addCleanup)

    def unpack_archive(self):
        archive = self.release.file("*.tar.gz")
        self.user.run("tar", "-xzf", archive)
        return self.user.home / archive.name.removesuffix(".tar.gz")

    def test_every_file_has_its_checksum(self):
        for folder in self.release.folder, self.unpack_archive():
            report = self.user.run("sha256sum", "--check", "SHA256SUMS", cwd=folder)
            files = [path for path in folder.rglob("*") if path.is_file()]
            self.assertEqual(report.count(": OK\n"), len(files) - 1)

    def test_the_man_page_has_every_command_and_flag(self):
        folder = self.unpack_archive()
        groff = shutil.which("groff"), "-man", "-Tutf8", "-ww", "-rLL=200n", "-P-cbou"
        page = folder / f"man/man1/{COMMAND}.1"
        done = subprocess.run(
            [*groff, page], capture_output=True, text=True, check=True
        )
        self.assertEqual(done.stderr, "")
        commands = [[]]
        for words in commands:
            text = self.user.run(folder / COMMAND, *words, "-h")
            for usage in re.findall(r"Usage: (.*)", text):
                self.assertIn(usage, done.stdout)
            for flag in re.findall(r"(?m)^ +(?:-\w, )?(--[\w-]+)", text):
                self.assertIn(flag, done.stdout)
            listing = text.partition("Commands:\n")[2].partition("\n\n")[0]
            names = re.findall(r"(?m)^  (?!help )(\S+)", listing)
            commands += [[*words, name] for name in names]
        self.assertIn(["job", "wait"], commands)
        self.assertIn("""call demo echo '{"message":"hi"}'""", done.stdout)

    def test_bash_completes_a_command(self):
        folder = self.unpack_archive()
        self.user.env["PATH"] += f":{folder}"
        script = f"""
            source completions/{COMMAND}.bash
            COMP_WORDS=({COMMAND} disco) COMP_CWORD=1
            [[ $(complete -p {COMMAND}) =~ -F\\ ([^ ]+) ]]
            "${{BASH_REMATCH[1]}}" {COMMAND} disco 2>/dev/null
            echo "${{COMPREPLY[@]}}"
        """
        self.assertEqual(
            self.user.run("bash", "-c", script, cwd=folder), "disconnect\n"
        )

    def test_a_binary_that_needs_a_newer_glibc_is_refused(self):
        out = self.user.home / "out"
        options = "--binary", self.release.binary, "--glibc", "2.17", "--out", out
        done = subprocess.run([BUILD, *options], capture_output=True, check=False)
        self.assertEqual(done.returncode, 1, done)
        self.assertIn(b"GLIBC_2.28", done.stderr)
        self.assertFalse(out.exists())

    @unittest.skipIf(GLIBC, "the binary was built for another glibc")
    def test_the_daemon_and_its_helpers_run_on_glibc_2_28(self):
        root = self.user.home / "root"
        old_libraries = TOOLS / "glibc/x86_64-conda-linux-gnu/sysroot/lib64"
        shutil.copytree(old_libraries, root / "lib64")
        shutil.copy(TOOLS / "glibc/lib/libgcc_s.so.1", root / "lib64")
        shutil.copy(self.unpack_archive() / COMMAND, root)
        for name in "dev", "proc", "tmp", "home":
            (root / name).mkdir()
        script = f"""
            mount --rbind /dev dev && mount --rbind /proc proc || exit
            run() {{ chroot . /{COMMAND} "$@"; }}
            trap 'run shutdown >/dev/null' EXIT
            chroot . /lib64/libc.so.6 | head -n 1
            run call demo echo '{{"message":"[5]"}}' --jq '.[0] + 1'
        """
        self.user.env = {
            "HOME": "/home",
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
            "MCP_ON_DEMAND_PORT": "0",
        }
        unshare = "unshare", "--map-root-user", "--mount"
        printed = self.user.run(*unshare, "sh", "-ec", script, cwd=root)
        self.assertRegex(printed, r"^GNU C Library .* version 2\.28\.\n6\n$")
