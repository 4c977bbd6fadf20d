// How much a call allocates: a few tiles a thread, and nothing once it is warm.
#include <cstdlib>
#include <thread>

#if defined(__linux__)
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "support/allocations.hpp"
#include "workload.hpp"

namespace attile::test {
namespace {

/// Scratch memory belongs to the calling thread, so a new one starts cold.
void on_a_new_thread(const std::function<void()>& body) { std::thread(body).join(); }

Options many_options(const View<const float, 4>& bias, int threads) {
  return {.causal = true,
          .window = Window::last(900),
          .query_offsets = {850},
          .bias = bias,
          .score_rule = [](float score, int, int, int, int j) { return j % 9 ? score : 0; },
          .softcap = 5,
          .dropout = {.probability = 0.1},
          .threads = threads};
}

template <class T>
void expect_no_allocation_after(const Shape<4>& largest_q, Index most_keys, int threads) {
  const auto q = randn<T>(largest_q, 1), kv = randn<T>({largest_q[0], 2, most_keys, largest_q[3]}, 2);
  const Tensor<float, 4> bias({1, 1, 1, 1});
  Tensor<T, 4> out(largest_q);
  for (const Options& options : {Options{.threads = threads}, many_options(bias, threads)}) {
    const auto call = [&](Index batch, Index heads, Index queries, Index keys, Index dim) {
      const auto cut = [&](auto x, Index h, Index n) {
        return x.slice(0, 0, batch).slice(1, 0, h).slice(2, 0, n).slice(3, 0, dim);
      };
      const auto keys_seen = cut(kv.view(), std::min<Index>(heads, 2), keys);
      return bytes_allocated_by([&] {
        attention_into(cut(out.view(), heads, queries), cut(q.view(), heads, queries), keys_seen, keys_seen, options);
      });
    };
    on_a_new_thread([&] {
      const auto [batch, heads, queries, dim] = largest_q;
      ASSERT_GT(call(batch, heads, queries, most_keys, dim), 0U) << "the count must see a cold call";
      EXPECT_EQ(call(batch, heads, queries, most_keys, dim), 0U);
      for (const Index rows : {Index{1}, std::min<Index>(queries, 3), std::min<Index>(queries, 12), queries - 1}) {
        for (const Index keys : {Index{1}, Index{600}, most_keys - 65, most_keys}) {
          EXPECT_EQ(call(batch, heads, rows, keys, dim), 0U) << rows << " queries, " << keys << " keys";
          EXPECT_EQ(call(1, 1, rows, keys, dim - 1), 0U) << "one head, " << rows << " queries, " << keys << " keys";
        }
      }
    });
  }
}

TEST(Memory, AWarmCallAllocatesNothingNorDoesASmallerOne) {
  for_each_backend([] {
    for (const int threads : {1, 0}) {
      SCOPED_TRACE(threads);
      expect_no_allocation_after<float>({2, 4, 30, 16}, 1100, threads);
      expect_no_allocation_after<bf16>({1, 4, 30, 16}, 1100, threads);
      expect_no_allocation_after<float>({2, 8, 2, 16}, 4500, threads);
    }
  });
}

TEST(Memory, StaysUnderFourMegabytesAThreadAt32768Tokens) {
  constexpr Index tokens = 32768;
  const auto x = randn<float>({1, 1, 1, 128}, 1);
  const auto wide = x.broadcast({1, 1, tokens, 128});
  Tensor<float, 4> out(wide.shape());
  const Tensor<bool, 4> mask = full<bool>({1, 1, 1, tokens}, true);
  for (const Index queries : {Index{1}, tokens}) {
    const Options options{
        .window = Window::last(queries == 1 ? tokens : 8), .mask = mask, .alibi_slopes = {1}, .threads = 1};
    on_a_new_thread([&] {
      const auto call = [&] {
        attention_into(out.slice(2, 0, queries), wide.slice(2, 0, queries), wide, wide, options);
      };
      EXPECT_LT(bytes_allocated_by(call), 4U << 20);
    });
  }
}

#if defined(__linux__) && !defined(ATTILE_TEST_SANITIZED)
/// Has the kernel kill this process at any system call but the one that exits.
bool forbid_system_calls() {
  std::array<sock_filter, 4> steps{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                    {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_exit_group},
                                    {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
                                    {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_KILL_PROCESS}}};
  const sock_fprog program{steps.size(), steps.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(RealTime, AWarmCallOnOneThreadMakesNoSystemCall) {
  if (prctl(PR_GET_SECCOMP) < 0) GTEST_SKIP() << "needs seccomp";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const Index queries : {1, 150}) {
    const Workload work(queries, 1100);
    Tensor<float, 4> out(work.q.shape());
    const Options options{.causal = true, .threads = 1};
    const auto call_twice = [&] {
      attention_into(out, work.q, work.k, work.v, options);
      if (!forbid_system_calls()) _exit(1);
      attention_into(out, work.q, work.k, work.v, options);
      _exit(0);
    };
    EXPECT_EXIT(call_twice(), testing::ExitedWithCode(0), "");
  }
}
#endif

}  // namespace
}  // namespace attile::test
