// How many threads this process should use.
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#if defined(__linux__)
#include <sched.h>
#include <unistd.h>
#endif

#include "attile/runtime/compiler.hpp"
#include "attile/runtime/system.hpp"
#include "attile/tensor/error.hpp"

namespace attile {
namespace detail {

inline constexpr int max_threads = 4096;

#if defined(__linux__)
/// The first two numbers in a file; 0 for each that is not there.
ATTILE_COLD inline std::array<long long, 2> numbers_in(const char* root, const char* mount, const char* group,
                                                       const char* name) {
  std::array<char, 1024> text{};
  std::snprintf(text.data(), text.size(), "%s/sys/fs/cgroup%s%.900s/%s", root, mount, group, name);
  std::FILE* file = std::fopen(text.data(), "r");
  if (!file) return {};
  char* rest = std::fgets(text.data(), int{text.size()}, file);
  std::fclose(file);
  if (!rest) return {};
  const long long first = std::strtoll(rest, &rest, 10);
  return {first, std::strtoll(rest, &rest, 10)};
}

/// The tightest CPU quota, rounded up, of this process's cgroups (v1 or v2) and their ancestors; max_threads if
/// there is none. `root` goes before /proc and /sys.
ATTILE_COLD inline int cgroup_cpu_limit(const char* root = "") {
  std::array<char, 1024> line{};
  std::snprintf(line.data(), line.size(), "%s/proc/self/cgroup", root);
  std::FILE* groups = std::fopen(line.data(), "r");
  if (!groups) return max_threads;
  long long limit = max_threads;
  while (std::fgets(line.data(), int{line.size()}, groups)) {  // "id:controllers:/path"
    line[std::strcspn(line.data(), "\n")] = '\0';
    char* group = std::strchr(line.data(), '/');
    if (!group) continue;
    const bool v2 = std::strncmp(line.data(), "0::", 3) == 0;
    const char* text = line.data();
    if (!v2 && !std::strstr(text, ":cpu:") && !std::strstr(text, ":cpu,") && !std::strstr(text, ",cpu:")) continue;
    for (char* end = group + std::strlen(group); end; end = std::strrchr(group, '/')) {
      *end = '\0';
      auto [quota, period] = numbers_in(root, v2 ? "" : "/cpu", group, v2 ? "cpu.max" : "cpu.cfs_quota_us");
      if (!v2) period = numbers_in(root, "/cpu", group, "cpu.cfs_period_us")[0];
      if (quota > 0 && period > 0) limit = std::min(limit, (quota - 1) / period + 1);
    }
  }
  std::fclose(groups);
  return static_cast<int>(limit);
}
#endif

/// A new thread inherits its starter's CPUs and priority. Workers serve the whole process, so take the main thread's.
ATTILE_COLD inline void schedule_as_main_thread() {
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
  sched_param priority{};
  if (sched_getparam(getpid(), &priority) == 0) sched_setscheduler(0, sched_getscheduler(getpid()), &priority);
#endif
}

/// The CPUs that the main thread may run on, whichever thread asks, within the container's quota.
ATTILE_COLD inline int count_cpus([[maybe_unused]] const char* root = "") {
  int cpus = static_cast<int>(std::thread::hardware_concurrency());
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
  cpus = std::min(cpus, cgroup_cpu_limit(root));
#elif defined(_WIN32)
  // The masks cover one group of at most 64 CPUs, so they count only if the process was narrowed.
  std::size_t allowed = 0, all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed != all) cpus = std::popcount(allowed);
#endif
  return std::max(cpus, 1);
}

inline int available_cpus() {
  static const int cpus = count_cpus();
  return cpus;
}

ATTILE_COLD inline int threads_from_environment() {
  const char* text = environment_variable("ATTILE_NUM_THREADS");
  if (!text || !*text) return available_cpus();
  char* rest = nullptr;
  const long count = std::strtol(text, &rest, 10);
  if (*rest || count < 0 || count > max_threads) {
    fail("default_threads", {"ATTILE_NUM_THREADS is \"", text, "\", but must be a number from 0 to ", max_threads});
  }
  return count ? static_cast<int>(count) : available_cpus();
}

}  // namespace detail

/// ATTILE_NUM_THREADS, or else the CPUs that affinity and the container's quota allow. It is read once.
inline int default_threads() {
  static const int threads = detail::threads_from_environment();
  return threads;
}

}  // namespace attile
