// Prints the machine's limits as JSON, on as many threads as ATTILE_NUM_THREADS says. limits.py reads it.
#include <iomanip>
#include <iostream>

#include "support/machine.hpp"

int main() {
  std::cout << R"({"cpu": )" << std::quoted(bench::cpu_name()) << R"(, "fma": )" << bench::fma_peak()
            << R"(, "bf16_dot": )" << bench::bf16_dot_peak() << R"(, "memory": )" << bench::memory_read_rate()
            << R"(, "warm": [)";
  for (std::ptrdiff_t bytes = 32 << 10; bytes <= 128 << 20; bytes *= 2) {
    std::cout << (bytes > 32 << 10 ? ", [" : "[") << bytes << ", " << bench::warm_read_rate(bytes) << "]";
  }
  std::cout << "]}\n";
}
