// The small services that differ between operating systems.
#pragma once

#include <cstdlib>
#include <new>

#if defined(_WIN32)
#include "attile/runtime/windows.hpp"
#endif

namespace attile::detail {

/// Null if it is not set. Each variable is read once.
inline const char* environment_variable(const char* name) {
#if defined(_MSC_VER)
#pragma warning(suppress : 4996)  // Microsoft's library calls getenv deprecated
#endif
  return std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
}

#if defined(_WIN32)
/// From now on, FreeLibrary leaves the DLL that holds this code in place.
inline void keep_this_module_loaded() {
  constexpr unsigned long pin = 1, from_address = 4;
  static const wchar_t within = 0;
  HINSTANCE__* module = nullptr;
  GetModuleHandleExW(pin | from_address, &within, &module);
}
#endif

/// This thread's own T, which is destroyed when the thread ends.
template <class T>
T& per_thread() {
#if defined(__MINGW32__) && !defined(__clang__)  // it frees a thread_local's memory before running the destructor
  static const unsigned long slot =
      (keep_this_module_loaded(), FlsAlloc([](void* own) { delete static_cast<T*>(own); }));
  T* own = static_cast<T*>(FlsGetValue(slot));
  if (!own && !FlsSetValue(slot, own = new T)) {
    delete own;
    throw std::bad_alloc();
  }
  return *own;
#else
  thread_local T own;
  return own;
#endif
}

}  // namespace attile::detail
