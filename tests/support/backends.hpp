// Runs a test on every back end that the CPU has.
#pragma once

#include <gtest/gtest.h>

#include "attile/runtime/isa.hpp"

namespace attile::test {

/// Switches back end until the end of the scope.
class ScopedIsa {
 public:
  explicit ScopedIsa(Isa isa) { limit_isa(isa); }
  ScopedIsa(const ScopedIsa&) = delete;
  ScopedIsa& operator=(const ScopedIsa&) = delete;
  ~ScopedIsa() { limit_isa(previous_); }

 private:
  Isa previous_ = active_isa();
};

/// Calls body() once for each back end, whose name a failure then shows.
template <class Body>
void for_each_backend(const Body& body) {
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (isa > supported_isa()) continue;
    const ScopedIsa scope(isa);
    SCOPED_TRACE(name_of(isa));
    body();
  }
}

}  // namespace attile::test
