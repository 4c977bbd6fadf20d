// Counts what a call allocates, and makes its allocations fail.
#pragma once

#include <cstddef>
#include <functional>

namespace attile::test {

/// By every thread, while body() runs.
std::size_t bytes_allocated_by(const std::function<void()>& body);

/// False under a sanitizer, which has its own operator new.
bool can_fail_allocations();

/// Runs body() with every allocation after the first `allowed` failing. Returns whether it ended without a bad_alloc.
bool succeeds_with_allocations(long allowed, const std::function<void()>& body);

}  // namespace attile::test
