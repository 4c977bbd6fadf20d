// Counts by standing in for glibc's allocator, since Eigen calls malloc and not operator new.
#include "support/heap.hpp"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <thread>

namespace {

std::atomic<bool> counting;
std::atomic<std::ptrdiff_t> held, most_held;

void* counted(void* block, std::ptrdiff_t sign) {
  if (!counting.load(std::memory_order_relaxed)) return block;
  const std::ptrdiff_t now = held += sign * static_cast<std::ptrdiff_t>(malloc_usable_size(block));
  std::ptrdiff_t most = most_held;
  while (now > most && !most_held.compare_exchange_weak(most, now)) {
  }
  return block;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, readability-inconsistent-declaration-*)
extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_calloc(std::size_t count, std::size_t bytes);
void* __libc_realloc(void* block, std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);
void __libc_free(void* block);

void* malloc(std::size_t bytes) noexcept { return counted(__libc_malloc(bytes), 1); }
void* calloc(std::size_t count, std::size_t bytes) noexcept { return counted(__libc_calloc(count, bytes), 1); }
void* realloc(void* block, std::size_t bytes) noexcept { return counted(__libc_realloc(counted(block, -1), bytes), 1); }
void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  return counted(__libc_memalign(alignment, bytes), 1);
}
void free(void* block) noexcept { __libc_free(counted(block, -1)); }
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, readability-inconsistent-declaration-*)

double bench::peak_heap_bytes(const std::function<void()>& call) {
  std::thread([&] {
    held = most_held = 0;
    counting = true;
    call();
    counting = false;
  }).join();
  return static_cast<double>(most_held);
}
