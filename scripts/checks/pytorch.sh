#!/usr/bin/env bash
# The Python package, installed in a fresh environment, beside PyTorch and Transformers.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

# check NAME REQUIREMENT installs that in a new environment, and tests it first without PyTorch and then with it.
check() {
  local environment=$PWD/build/pytorch/$1 site='import site; print(site.getsitepackages()[0])'
  local fresh=$environment/bin/python pytest=(-m pytest --quiet -p no:cacheprovider)
  "$python" -m venv --clear --without-pip "$environment"
  "$python" -m pip --python "$fresh" install --quiet --disable-pip-version-check --no-compile "$2" pytest
  "$fresh" "${pytest[@]}" tests/pytorch/numpy_test.py
  "$python" -c "$site" >"$("$fresh" -c "$site")/large_packages.pth" # spares downloading PyTorch again
  "$fresh" "${pytest[@]}" tests/pytorch
}

build_packages python3-dev git
python_packages torch transformers expecttest
rm -rf build/pytorch/wheels
"$python" -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir build/pytorch/wheels ./examples/pytorch
check from_wheel build/pytorch/wheels/attile-*.whl
if ((full)); then
  ATTILE_FULL=0 check from_git "git+file://$PWD#subdirectory=examples/pytorch" # the last commit, on the small models
fi
