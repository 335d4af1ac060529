"""The build backend of a source package: runs its install script, and hands over the wheel that it holds."""

import shutil
import subprocess
from pathlib import Path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    subprocess.run(["sh", "install.sh"], check=True)
    wheel = next(Path().glob("*.whl"))
    shutil.copy(wheel, wheel_directory)
    return wheel.name
