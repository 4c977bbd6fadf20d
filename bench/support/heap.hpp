// How much memory a call takes.
#pragma once

#include <functional>

namespace bench {

/// The most heap bytes that the call holds at once. It runs on a new thread, so no scratch memory is there to reuse.
double peak_heap_bytes(const std::function<void()>& call);

}  // namespace bench
