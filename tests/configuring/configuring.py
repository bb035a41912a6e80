import subprocess

from conftest import ROOT


def configure(folder, *options):
    """CMake's messages, and the compile commands that it decided on."""
    command = ["cmake", "-S", ROOT, "-B", folder / "build", "-G", "Ninja", *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stderr, (folder / "build/compile_commands.json").read_text()
