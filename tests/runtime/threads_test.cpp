// Calls are safe from any thread, pool or process.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <mutex>
#include <set>
#include <thread>

#include "workload.hpp"

namespace attile::test {
namespace {

/// A host's pool at its simplest: a new thread for each task but the first.
class SpawningExecutor : public Executor {
 public:
  int threads() const override { return 3; }
  void parallel_for(int count, TaskRef task) override {
    tasks += count;
    std::vector<std::jthread> helpers;
    for (int index = 1; index < count; ++index) helpers.emplace_back([task, index] { task(index); });
    task(0);
  }

  std::atomic<int> tasks = 0;
};

/// Whether body() returns true in a forked child, which must then also exit cleanly.
bool holds_in_a_child(const std::function<bool()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);                 // a hang is a failure
    std::exit(body() ? 0 : 1);  // NOLINT(concurrency-mt-unsafe): the pool's destructor is under test too
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

TEST(Threads, EightCallersAtOnce) {
  for_each_backend([] {
    const Workloads work;
    std::vector<std::jthread> callers(8);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int turn = 0; turn < 6; ++turn) EXPECT_TRUE(work.are_right({.threads = turn % 3}));
      });
    }
  });
}

TEST(Threads, CallsFromInsideAHostsPool) {
  const Workloads work;
  SpawningExecutor host;
  host.parallel_for(3, [&](int) {
    EXPECT_TRUE(work.are_right());
    EXPECT_TRUE(work.are_right({.executor = &host}));
  });
  EXPECT_GT(host.tasks, 3);
}

TEST(Threads, CallsFromInsideAScoreRule) {
  const Workloads work;
  const Workload& outer = work.many;
  // A rule is inlined whole, for each instruction set, which a std::function stops.
  const std::function<void()> inner = [&] { EXPECT_TRUE(work.are_right()); };
  const auto calls_back = [&](float score, int, int, int i, int j) {
    if (i == 100 && j == 3) inner();
    return score;
  };
  EXPECT_TRUE(
      is_close(attention(outer.q, outer.k, outer.v, {.causal = true, .score_rule = calls_back}), outer.expected));
}

TEST(Threads, NoMoreAreUsedThanAskedForAndSmallCallsUseOne) {
  const auto threads_used = [](const Workload& work, int limit, Executor* executor) {
    std::mutex mutex;
    std::set<std::thread::id> seen{std::this_thread::get_id()};
    const auto note = [&](float score, int, int, int, int) {
      const std::scoped_lock lock(mutex);
      seen.insert(std::this_thread::get_id());
      return score;
    };
    attention(work.q, work.k, work.v, {.score_rule = note, .threads = limit, .executor = executor});
    return std::ssize(seen);
  };
  const Workload large(150, 150), small(2, 8);
  SpawningExecutor host;
  for (Executor* executor : {static_cast<Executor*>(nullptr), static_cast<Executor*>(&host)}) {
    EXPECT_EQ(threads_used(large, 1, executor), 1);
    EXPECT_EQ(threads_used(small, 0, executor), 1);
    EXPECT_EQ(host.tasks, 0);
    EXPECT_LE(threads_used(large, 2, executor), 2);
  }
  EXPECT_GT(host.tasks, 1);
}

TEST(Threads, OneKeyValueHeadAndOneQueryAreStillShared) {
  const Workload work(1, 20000);
  SpawningExecutor host;
  attention(work.q.slice(1, 0, 1), work.k.slice(1, 0, 1), work.v.slice(1, 0, 1), {.executor = &host});
  EXPECT_GT(host.tasks, 1);
}

TEST(Threads, AnExceptionFromAScoreRuleReachesTheCallerAndThePoolSurvives) {
  const auto fails = [](float score, int, int h, int, int j) {
    return h == 3 && j == 99 ? throw std::domain_error("rule") : score;
  };
  SpawningExecutor host;
  for_each_backend([&] {
    const Workloads work;
    for (const Threading& threading : {Threading{}, Threading{.threads = 1}, Threading{.executor = &host}}) {
      const Options options{.score_rule = fails, .threads = threading.threads, .executor = threading.executor};
      for (const Workload* w : {&work.many, &work.few}) {
        EXPECT_THROW(attention(w->q, w->k, w->v, options), std::domain_error);
      }
      EXPECT_TRUE(work.are_right(threading));
    }
  });
}

TEST(Threads, CallsFitASmallStack) {
#if defined(ATTILE_TEST_SANITIZED)
  GTEST_SKIP() << "sanitizers enlarge stack frames";
#endif
  const auto body = [](void*) -> void* {
    for_each_backend([] {
      EXPECT_TRUE(Workloads().are_right());
      const auto x = randn<bf16>({1, 1, 70, 576}, 1);
      const Options options{.causal = true, .alibi_slopes = {1}, .softcap = 3, .dropout = {.probability = 0.1}};
      EXPECT_GT(largest(attention(x, x, x, options)), 0);
      EXPECT_GT(largest(attention(x.slice(2, 0, 1), x, x, options)), 0);
      EXPECT_GT(largest(attention_weights(x, x, options)), 0);
    });
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, std::max<std::size_t>(64 << 10, std::size_t(PTHREAD_STACK_MIN))), 0);
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, body, nullptr), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

class Fork : public testing::Test {
  void SetUp() override {
#if defined(ATTILE_TEST_SANITIZED)
    GTEST_SKIP() << "sanitizers do not support a fork beside other threads";
#endif
    if (threads_in_this_process() == 0) GTEST_SKIP() << "needs /proc";
  }

 protected:
  static Index threads_in_this_process() {
    std::error_code missing;
    return std::distance(std::filesystem::directory_iterator("/proc/self/task", missing), {});
  }
};

TEST_F(Fork, ChildrenAndGrandchildrenCanCall) {
  const Workloads work;
  const auto is_right = [&] { return bool(work.are_right()); };
  ASSERT_TRUE(is_right());
  EXPECT_TRUE(holds_in_a_child([] { return true; }));
  EXPECT_TRUE(holds_in_a_child([&] { return is_right() && holds_in_a_child(is_right) && is_right(); }));
  EXPECT_TRUE(is_right());
}

TEST_F(Fork, WhileAnotherThreadIsInACall) {
  const Workloads work;
  ASSERT_TRUE(work.are_right());
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) attention(work.many.q, work.many.k, work.many.v);
  });
  for (int turn = 0; turn < 20; ++turn) EXPECT_TRUE(holds_in_a_child([&] { return bool(work.are_right()); }));
}

// A child starts with no workers, so it can tell when our pool starts.
TEST_F(Fork, OurPoolStartsOnlyWhenItIsNeeded) {
  struct OnTheCaller : Executor {
    int threads() const override { return 4; }
    void parallel_for(int count, TaskRef task) override {
      for (int index = 0; index < count; ++index) task(index);
    }
  } host;
  const Workloads work;
  EXPECT_TRUE(holds_in_a_child([&] {
    const Index before = threads_in_this_process();
    if (!work.are_right({.executor = &host}) || !work.are_right({.threads = 1}) || !Workload(2, 8).is_right())
      return false;
    if (threads_in_this_process() != before) return false;
    return work.are_right() && threads_in_this_process() == before + default_threads() - 1;
  }));
}

}  // namespace
}  // namespace attile::test
