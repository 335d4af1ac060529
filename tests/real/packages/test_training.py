"""The workload of the profile-guided build, which no other test runs."""

import os
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[3] / "deploy/packages"))

import pgo
import training
from project import BuildError

BINARY = Path(os.environ["BINARY"])


class Training(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_every_stage_runs_and_has_a_folder_for_its_counts(self):
        # The wrapper notes where an instrumented binary would write.
        log = self.folder / "log"
        wrapper = self.script(f'echo "$LLVM_PROFILE_FILE" >>{log}; exec {BINARY} "$@"')
        training.run_all(wrapper, self.folder, calls=5)
        files = {Path(line) for line in log.read_text().splitlines()}
        folders = {file.parent.name for file in files}
        self.assertEqual(folders, {stage.__name__ for stage in training.STAGES})
        for pattern, _ in pgo.FUNCTION_GROUPS:
            self.assertTrue(any(file.match(pattern) for file in files), pattern)

    def test_a_failing_daemon_fails_the_build(self):
        with self.assertRaisesRegex(BuildError, "did not start: broken"):
            training.run_all(self.script("echo broken >&2; exit 1"), self.folder)

    def test_a_failing_command_fails_the_build(self):
        only_daemon = (
            f'[ "$1" = manager ] && exec {BINARY} "$@"; echo broken >&2; exit 1'
        )
        with self.assertRaisesRegex(BuildError, "command failed: broken"):
            training.run_all(self.script(only_daemon), self.folder)

    def script(self, commands):
        path = self.folder / "script"
        path.write_text(f"#!/bin/sh\n{commands}\n")
        path.chmod(0o755)
        return path
