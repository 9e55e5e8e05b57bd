import subprocess
import sys


def test_importing_the_package_and_the_command_loads_nothing_heavy():
    code = "import sys, htc_gym, htc_gym.cli; print(*{'torch', 'transformers', 'sklearn', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_a_prefixed_id_needs_no_import_and_no_torch():
    code = "import sys, gymnasium; gymnasium.make('htc_gym:HTC-Synthetic-v0').reset(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
