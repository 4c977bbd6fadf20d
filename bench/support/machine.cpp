// These loops use none of attile's kernels, so that a slow kernel cannot lower the limit that it is held to.
#include "support/machine.hpp"

#include <benchmark/benchmark.h>

#include <atomic>
#include <attile/runtime/cpu_count.hpp>
#include <attile/runtime/isa.hpp>
#include <attile/tensor/tensor.hpp>
#include <fstream>
#include <functional>
#include <thread>
#include <vector>

#include "support/timing.hpp"

#if ATTILE_X86
#include <immintrin.h>
#endif

namespace bench {
namespace {

using attile::Index;
using Floats128 = float __attribute__((vector_size(16)));
using Floats256 = float __attribute__((vector_size(32)));
using Floats512 = float __attribute__((vector_size(64)));

constexpr int chains = 12;  // enough independent sums to hide the latency, and few enough for 16 registers
constexpr int steps = 10'000'000;

/// Returns the number of operations done.
template <class Floats>
ATTILE_INLINE double multiply_add_loop() {
  float start = 0.5F;
  benchmark::DoNotOptimize(start);
  const Floats factor = Floats{} + start;
  Floats sums[chains];
  for (int i = 0; i < chains; ++i) sums[i] = factor + static_cast<float>(i);
  for (int step = 0; step < steps; ++step) {
    ATTILE_UNROLL
    for (Floats& sum : sums) sum = sum * factor + factor;
  }
  ATTILE_UNROLL
  for (const Floats& sum : sums) benchmark::DoNotOptimize(sum[0] + sum[1]);
  return 2.0 * steps * chains * sizeof(Floats) / sizeof(float);
}

/// Reads `count` floats as that many interleaved streams, and returns the number of bytes.
template <class Floats>
ATTILE_INLINE double read_loop(const float* data, Index count, Index streams) {
  constexpr Index lanes = sizeof(Floats) / sizeof(float), step = 64;
  const Index length = (count / streams / step - 1) * step;  // no power of two, or the streams would share cache sets
  Floats sums[4]{};
  for (Index at = 0; at < length; at += step) {
    for (Index stream = 0; stream < streams; ++stream) {
      const auto* vectors = reinterpret_cast<const Floats*>(data + stream * length + at);
      ATTILE_UNROLL
      for (Index i = 0; i < step / lanes; ++i) sums[i % 4] += vectors[i];
    }
  }
  const Floats total = sums[0] + sums[1] + sums[2] + sums[3];
  for (Index lane = 0; lane < lanes; ++lane) benchmark::DoNotOptimize(total[lane]);
  return static_cast<double>(streams * length) * sizeof(float);
}

double multiply_add_portable() { return multiply_add_loop<Floats128>(); }
ATTILE_AVX2 double multiply_add_avx2() { return multiply_add_loop<Floats256>(); }
ATTILE_AVX512 double multiply_add_avx512() { return multiply_add_loop<Floats512>(); }

double read_portable(const float* x, Index n, Index streams) { return read_loop<Floats128>(x, n, streams); }
ATTILE_AVX2 double read_avx2(const float* x, Index n, Index streams) { return read_loop<Floats256>(x, n, streams); }
ATTILE_AVX512 double read_avx512(const float* x, Index n, Index streams) { return read_loop<Floats512>(x, n, streams); }

ATTILE_AVX512 double bf16_dot_loop() {
#if ATTILE_X86
  constexpr int dot_chains = 2 * chains;  // its latency is longer
  float start = 0.5F;
  benchmark::DoNotOptimize(start);
  const auto pairs = __m512bh(Floats512{} + start);
  Floats512 sums[dot_chains];
  for (int i = 0; i < dot_chains; ++i) sums[i] = Floats512{} + static_cast<float>(i);
  for (int step = 0; step < steps / 2; ++step) {
    ATTILE_UNROLL
    for (Floats512& sum : sums) sum = _mm512_dpbf16_ps(sum, pairs, pairs);
  }
  ATTILE_UNROLL
  for (const Floats512& sum : sums) benchmark::DoNotOptimize(sum[0] + sum[1]);
  return 4.0 * steps * chains * 16;
#else
  return 0;
#endif
}

/// The best of several runs of work(thread) on every thread at once, in the units that it returns, a second.
double best_rate(int runs, const std::function<double(int)>& work) {
  std::atomic<int> arrivals = 0;
  const auto meet = [&](int meeting) {
    ++arrivals;
    while (arrivals < meeting * threads()) std::this_thread::yield();
  };
  double best = 0;
  const auto take_part = [&](int thread) {
    for (int run = 0; run < runs; ++run) {
      double each = 0;
      meet(2 * run + 1);
      const double seconds = seconds_of([&] {
        each = work(thread);
        meet(2 * run + 2);
      });
      if (thread == 0) best = std::max(best, each * threads() / seconds);
    }
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads(); ++thread) others.emplace_back(take_part, thread);
  take_part(0);
  return best;
}

std::size_t isa_number() { return static_cast<std::size_t>(attile::active_isa()); }

double read(const float* data, Index count, Index streams) {
  return std::array{read_portable, read_avx2, read_avx512}[isa_number()](data, count, streams);
}

}  // namespace

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "unknown CPU";
}

int threads() { return attile::default_threads(); }

double fma_peak() {
  constexpr std::array loops{multiply_add_portable, multiply_add_avx2, multiply_add_avx512};
  static const double peak = best_rate(40, [&](int /*thread*/) { return loops[isa_number()](); });
  return peak;
}

double bf16_dot_peak() {
  static const double peak = attile::has_bf16_dot() ? best_rate(40, [](int /*thread*/) { return bf16_dot_loop(); }) : 0;
  return peak;
}

double memory_read_rate() {
  static const double rate = [] {
    const Index share = (Index{1} << 28) / threads() / 1024 * 1024;  // 1 GiB in all
    const auto memory = attile::full<float>({threads(), share}, 1);
    double best = 0;
    for (const Index streams : {1, 2, 4, 8, 16}) {
      best = std::max(best, best_rate(10, [&](int thread) { return read(memory[thread].data(), share, streams); }));
    }
    return best;
  }();
  return rate;
}

double warm_read_rate(std::ptrdiff_t bytes) {
  const Index share = bytes / Index{sizeof(float)} / threads() / 64 * 64;
  const auto memory = attile::full<float>({threads(), share}, 1);
  return best_rate(10, [&](int thread) {
    double total = 0;
    while (total < 1e8) total += read(memory[thread].data(), share, 1);
    return total;
  });
}

}  // namespace bench
