#include "support/allocations.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <new>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define ATTILE_SANITIZER_ALLOCATES
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define ATTILE_SANITIZER_ALLOCATES
#endif
#endif

namespace {
constexpr long no_limit = std::numeric_limits<long>::max();
std::atomic<std::size_t> allocated_bytes{0};
std::atomic<long> allocations_left{no_limit};
}  // namespace

#if defined(ATTILE_SANITIZER_ALLOCATES)
extern "C" int __sanitizer_install_malloc_and_free_hooks(  // NOLINT
    void (*)(const volatile void*, std::size_t), void (*)(const volatile void*));

bool attile::test::can_fail_allocations() { return false; }

namespace {
[[maybe_unused]] const int hooks_installed = __sanitizer_install_malloc_and_free_hooks(
    [](const volatile void*, std::size_t bytes) { allocated_bytes += bytes; }, [](const volatile void*) {});
}  // namespace
#else
bool attile::test::can_fail_allocations() { return true; }

// NOLINTBEGIN(*-no-malloc, *-owning-memory): the other forms of new and delete call these
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
  allocated_bytes += bytes;
  void* memory = nullptr;
  if (--allocations_left < 0 || posix_memalign(&memory, std::max(std::size_t(alignment), sizeof(void*)), bytes) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  return operator new (bytes, std::align_val_t{alignof(std::max_align_t)});
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
// NOLINTEND(*-no-malloc, *-owning-memory)
#endif

namespace attile::test {

std::size_t bytes_allocated_by(const std::function<void()>& body) {
  const std::size_t before = allocated_bytes;
  body();
  return allocated_bytes - before;
}

bool succeeds_with_allocations(long allowed, const std::function<void()>& body) {
  struct Restore {
    ~Restore() { allocations_left = no_limit; }
  };
  const Restore restore;
  allocations_left = allowed;
  try {
    body();
  } catch (const std::bad_alloc&) {
    return false;
  }
  return true;
}

}  // namespace attile::test
