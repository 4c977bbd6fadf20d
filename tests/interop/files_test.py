"""Usage: files_test.py INTEROP_COPY"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

TYPES = ["b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
NUMBERS = np.arange(-7, 8).reshape(3, 5) * 9  # negative ones wrap in the unsigned types, and so test the top bit


def copied(source):
    target = source.with_stem("copy")
    subprocess.run([sys.argv[1], source, target], check=True)
    return target


def check_npy(path):
    for kind, byte_order, order, version in itertools.product(TYPES, "<>", "CF", (1, 2, 3)):
        array = NUMBERS.astype(byte_order + kind, order=order)
        with path.open("wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))
        np.testing.assert_array_equal(np.load(copied(path)), array.astype(float), strict=True)


def check_safetensors(path):
    arrays = {kind: NUMBERS.astype(kind) for kind in TYPES}
    arrays |= {"brain": NUMBERS.astype(ml_dtypes.bfloat16), 'empty "中"': np.zeros((0, 2))}
    metadata = {"format": "np", "note": "a<b 🙂"}
    save_file(arrays, path, metadata)
    with safe_open(copied(path), "np") as file:
        assert file.metadata() == metadata
        assert set(file.keys()) == set(arrays)
        for name, array in arrays.items():
            np.testing.assert_array_equal(file.get_tensor(name), array.astype(float), strict=True)


with tempfile.TemporaryDirectory() as folder:
    check_npy(Path(folder, "a.npy"))
    check_safetensors(Path(folder, "a.safetensors"))
