#!/usr/bin/env bash
# The attention viewer in headless Chromium. Its pages and screenshots are left in build/viewer.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages chromium chromium-driver fonts-dejavu-core
python_packages selenium
configure test
build test make_pages
mkdir -p build/viewer
cd build/viewer
../test/tests/inspect/make_pages
"$python" ../../tests/inspect/viewer_test.py
((!full)) || "$python" ../../tests/inspect/browser.py large.html
