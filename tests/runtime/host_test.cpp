// What a host process can count on: threads that rest, a clean exit, and a pool that survives a lack of memory.
#include <pthread.h>

#include <ctime>
#include <thread>

#include "support/allocations.hpp"
#include "support/workers.hpp"
#include "workload.hpp"

namespace attile::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): exit is what is under test
class Host : public testing::Test {
  void SetUp() override {
#if defined(ATTILE_TEST_EMULATED)
    GTEST_SKIP() << "an emulated program cannot start itself again";
#endif
    if (default_threads() < 2) GTEST_SKIP() << "needs two CPUs";
    GTEST_FLAG_SET(death_test_style, "threadsafe");  // each EXPECT_EXIT is a new process, whose pool has not started
  }
};

double cpu_seconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return double(time.tv_sec) + 1e-9 * double(time.tv_nsec);
}

// This counts CPU time, which other programs do not lengthen.
TEST_F(Host, AnIdleWorkerSleepsWithinAMillisecond) {
  double least = 1;
  for (int turn = 0; turn < 5; ++turn) {
    clockid_t clock{};
    ASSERT_TRUE(a_worker_takes_part([&] { pthread_getcpuclockid(pthread_self(), &clock); }));
    const double before = cpu_seconds(clock);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    least = std::min(least, cpu_seconds(clock) - before);
  }
  EXPECT_LT(least, 1e-3);
}

TEST_F(Host, AFailedAllocationReachesTheCallerAndThePoolStillWorks) {
  if (!can_fail_allocations()) GTEST_SKIP() << "a sanitizer owns operator new";
  const auto fail_each_in_turn = [] {
    const Workloads work;
    long failures = 0;
    for (const Workload* w : {&work.many, &work.few}) {
      for (long allowed = 0, succeeded = 0; succeeded < 3; ++allowed) {
        Tensor<float, 4> out;
        const auto call = [&] { out = attention(w->q, w->k, w->v, {.causal = true}); };
        // On a new thread, whose scratch memory is still to be allocated.
        std::thread([&] { ++(succeeds_with_allocations(allowed, call) ? succeeded : failures); }).join();
        if (!out.empty() && !same_bits(out, w->expected)) std::exit(1);
      }
    }
    std::exit(failures >= 4 && work.are_right() && a_worker_takes_part() ? 0 : 2);
  };
  EXPECT_EXIT(fail_each_in_turn(), testing::ExitedWithCode(0), "");
}

TEST_F(Host, ACallAfterThePoolHasStoppedIsStillRight) {
  const auto call_while_exiting = [] {
    static const Workloads work;
    std::atexit([] { std::_Exit(work.are_right() ? 7 : 1); });  // registered before the pool, so it runs after
    std::exit(a_worker_takes_part() ? 0 : 2);
  };
  EXPECT_EXIT(call_while_exiting(), testing::ExitedWithCode(7), "");
}

TEST_F(Host, ExitWaitsForNoCallOnAnotherThread) {
  const auto exit_beside_a_call = [] {
    static std::atomic<bool> is_stuck{false};
    std::thread([] {
      a_worker_takes_part([] {
        is_stuck = true;
        std::this_thread::sleep_for(std::chrono::minutes(2));
        std::_Exit(1);
      });
      std::_Exit(2);
    }).detach();
    while (!is_stuck) std::this_thread::yield();
    std::exit(7);
  };
  EXPECT_EXIT(exit_beside_a_call(), testing::ExitedWithCode(7), "");
}

TEST_F(Host, AWorkerMayEndTheProcess) {
  EXPECT_EXIT(a_worker_takes_part([] { std::exit(7); }), testing::ExitedWithCode(7), "");
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace attile::test
