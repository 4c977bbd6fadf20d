// The ranges of training's settings.
#pragma once

#include "attile/tensor/error.hpp"

namespace attile::detail {

/// `holds` says whether a finite value is in its range, which `range` puts in words.
inline void check_setting(const char* function, const char* name, double value, bool holds, const char* range) {
  if (!is_finite(value) || !holds) fail(function, {name, " is ", value, ", but must be ", range});
}

inline void check_share(const char* function, const char* name, double value) {
  check_setting(function, name, value, value >= 0 && value <= 1, "from 0 to 1");
}

inline void check_not_negative(const char* function, const char* name, double value) {
  check_setting(function, name, value, value >= 0, "finite and not negative");
}

}  // namespace attile::detail
