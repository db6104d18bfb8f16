import subprocess
import sys

import pytest

PROGRAM = """
import sys

class Observer:
    def find_spec(self, name, path, target=None):
        if name == "bitsandbytes.backends.cpu.ops":
            hidden.append(sys.modules.get("kernels", "importable") is None)

hidden = []
sys.meta_path.insert(0, Observer())
import torch
compile_function = torch.compile
import {module}
import bitsandbytes
assert hidden == [True]
assert sys.modules.get("kernels", "importable") is not None and torch.compile is compile_function
assert "torch._inductor.compile_fx" not in sys.modules
"""


@pytest.mark.parametrize("module", ["gametape.api", "gametape.reward_models.classifier"])
def test_bitsandbytes_neither_downloads_a_kernel_nor_imports_the_compiler(module):
    program = PROGRAM.format(module=module)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
