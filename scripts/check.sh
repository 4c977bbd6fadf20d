#!/usr/bin/env bash
# ./dev check: runs the named scripts of checks/, or all. One that fails does not stop the others.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

checks=()
for script in scripts/checks/*.sh; do checks+=("$(basename "$script" .sh)"); done
export ATTILE_NAMED=$#
(($#)) || set -- "${checks[@]}"
for name in "$@"; do
  [[ " ${checks[*]} " == *" $name "* ]] || { say "There is no check $name. They are: ${checks[*]}" && exit 2; }
done

failed=()
for name in "$@"; do
  say "Check: $name"
  start=$SECONDS
  "scripts/checks/$name.sh" || failed+=("$name")
  say "Check $name took $((SECONDS - start)) s"
done
((${#failed[@]} == 0)) || { say "Failed: ${failed[*]}" && exit 1; }
