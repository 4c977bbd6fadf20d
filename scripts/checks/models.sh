#!/usr/bin/env bash
# Real models against PyTorch and Transformers.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages
python_packages torch transformers
configure test
build test attend_npy run_model
"$python" examples/npy/check_real_models.py build/test/examples/npy/attend_npy
((!full)) || "$python" examples/npy/integer_error.py build/test/examples/npy/attend_npy
PYTHONPATH=examples/models "$python" tests/models/check_pretrained.py build/test/examples/models/run_model
