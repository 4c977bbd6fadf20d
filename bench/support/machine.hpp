// This machine's limits, on as many threads as attile uses by default. Each is measured once, on first use.
#pragma once

#include <cstddef>
#include <string>

namespace bench {

std::string cpu_name();
int threads();

/// Float operations a second by fused multiply-add, in the active instruction set.
double fma_peak();
/// The same by the bf16 dot product, or 0 where there is none.
double bf16_dot_peak();
/// Bytes a second from memory, at the best of 1 to 16 streams a thread.
double memory_read_rate();
/// Bytes a second when the threads read the same `bytes` over and over, so from whichever cache holds them.
double warm_read_rate(std::ptrdiff_t bytes);

}  // namespace bench
