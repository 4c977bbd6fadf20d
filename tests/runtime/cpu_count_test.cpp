// The default thread count and instruction set, from mock cgroup files and from the environment.
#include "attile/runtime/cpu_count.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "attile/runtime/isa.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

#if defined(__linux__)
/// The limit under a root folder with this /proc/self/cgroup and these files in /sys/fs/cgroup.
int limit_with(const std::string& groups, const std::map<std::string, std::string>& files,
               int (*read)(const char*) = detail::cgroup_cpu_limit) {
  const std::filesystem::path root = testing::TempDir() + "attile_cgroup_" + std::to_string(getpid());
  const auto write = [](const std::filesystem::path& path, const std::string& text) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  };
  write(root / "proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write(root / "sys/fs/cgroup" / name, text);
  const int limit = read(root.c_str());
  std::filesystem::remove_all(root);
  return limit;
}

constexpr int no_limit = detail::max_threads;

TEST(Cgroups, Version2) {
  EXPECT_EQ(limit_with("0::/", {{"cpu.max", "200000 100000"}}), 2);
  EXPECT_EQ(limit_with("0::/", {{"cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(limit_with("0::/", {{"cpu.max", "1000 100000"}}), 1);
  EXPECT_EQ(limit_with("0::/", {{"cpu.max", "max 100000"}}), no_limit);
}

TEST(Cgroups, TheTightestAncestorBindsAndASiblingDoesNot) {
  EXPECT_EQ(limit_with("0::/pods/ours/app", {{"cpu.max", "8000 1000"},
                                             {"pods/cpu.max", "3000 1000"},
                                             {"pods/ours/cpu.max", "max 1000"},
                                             {"pods/ours/app/cpu.max", "5000 1000"},
                                             {"pods/other/cpu.max", "1000 1000"}}),
            3);
}

TEST(Cgroups, Version1) {
  const std::string groups = "5:cpuset:/pinned\n4:cpu,cpuacct:/docker/abc\n0::/";
  const auto files = [](const std::string& folder, const char* quota) {
    return std::map<std::string, std::string>{{folder + "/cpu.cfs_quota_us", quota},
                                              {folder + "/cpu.cfs_period_us", "50000"}};
  };
  EXPECT_EQ(limit_with(groups, files("cpu/docker/abc", "100000")), 2);
  EXPECT_EQ(limit_with(groups, files("cpu", "100000")), 2) << "a container sees its own group as the root";
  EXPECT_EQ(limit_with(groups, files("cpu/docker/abc", "-1")), no_limit);
  EXPECT_EQ(limit_with(groups, files("cpu/pinned", "100000")), no_limit);
}

TEST(Cgroups, MissingOrMalformedFilesSetNoLimit) {
  EXPECT_EQ(detail::cgroup_cpu_limit((testing::TempDir() + "attile_no_such_root").c_str()), no_limit);
  EXPECT_EQ(limit_with("0::/" + std::string(5000, 'a'), {}), no_limit);
  EXPECT_EQ(limit_with("nonsense", {{"cpu.max", "1 1"}}), no_limit);
  for (const char* text : {"", "200000", "200000 0", "two 100000", "99999999999999999999999 1"}) {
    EXPECT_EQ(limit_with("0::/", {{"cpu.max", text}}), no_limit) << text;
  }
}

TEST(CpuCount, IsTheLesserOfTheQuotaAndTheAffinity) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  EXPECT_EQ(limit_with("0::/", {{"cpu.max", "1000 1000"}}, detail::count_cpus), 1);
  EXPECT_EQ(limit_with("0::/", {{"cpu.max", "4000000 1000"}}, detail::count_cpus), CPU_COUNT(&allowed));
}

void pin_this_thread() {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
}

TEST(CpuCount, FollowsTheMainThreadsAffinity) {
  cpu_set_t before;
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  pin_this_thread();
  EXPECT_EQ(detail::count_cpus(), 1);
  ASSERT_EQ(sched_setaffinity(0, sizeof before, &before), 0);
}

TEST(CpuCount, APinnedCallerNarrowsNeitherTheCountNorTheWorkers) {
  cpu_set_t process;
  ASSERT_EQ(sched_getaffinity(0, sizeof process, &process), 0);
  std::thread([&process, all = detail::count_cpus()] {
    pin_this_thread();
    EXPECT_EQ(detail::count_cpus(), all);
    detail::schedule_as_main_thread();  // as each worker does first
    cpu_set_t own;
    ASSERT_EQ(sched_getaffinity(0, sizeof own, &own), 0);
    EXPECT_TRUE(CPU_EQUAL(&own, &process));
  }).join();
}
#endif

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment
template <class Read>
auto with_variable(const char* name, const char* value, const Read& read) {
  struct Restore {
    const char* name;
    std::string old = std::getenv(name) ? std::getenv(name) : "";
    ~Restore() { setenv(name, old.c_str(), 1); }
  } const restore{name};
  setenv(name, value, 1);
  return read();
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(Environment, SetsTheDefaultThreadCount) {
  const auto threads = [](const char* text) {
    return with_variable("ATTILE_NUM_THREADS", text, detail::threads_from_environment);
  };
  EXPECT_EQ(threads("7"), 7);
  EXPECT_EQ(threads(""), detail::available_cpus());
  EXPECT_EQ(threads("0"), detail::available_cpus());
  for (const char* bad : {"-1", "4x", "99999999999999999999"}) {
    EXPECT_TRUE(is_refused([&] { threads(bad); }, {"ATTILE_NUM_THREADS", bad}));
  }
}

#if ATTILE_X86 && !defined(ATTILE_EMULATE_AVX512)
TEST(Cpuid, AgreesWithTheCompilersOwnReading) {
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  EXPECT_EQ(supported_isa() >= Isa::avx2, avx2);
  EXPECT_EQ(supported_isa() == Isa::avx512, avx512);
  EXPECT_EQ(has_bf16_dot(supported_isa()), avx512 && __builtin_cpu_supports("avx512bf16"));
}
#endif

TEST(Environment, CapsTheInstructionSet) {
  const auto isa = [](const char* text) { return with_variable("ATTILE_ISA", text, detail::isa_from_environment); };
  EXPECT_EQ(isa("portable"), Isa::portable);
  EXPECT_EQ(isa("avx2"), std::min(Isa::avx2, supported_isa()));
  EXPECT_EQ(isa("avx512"), supported_isa());
  EXPECT_EQ(isa(""), supported_isa());
  EXPECT_TRUE(is_refused([&] { isa("sse9"); }, {"ATTILE_ISA", "sse9", "avx2"}));
}

}  // namespace
}  // namespace attile::test
