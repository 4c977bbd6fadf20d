// Timing by the wall clock, which threaded code needs.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace bench {

using Call = std::function<void()>;

inline double seconds_of(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The median time of the calls that fit in a twentieth of a second, of which there is at least one.
/// Before each, the caller is busy elsewhere for `gap` seconds.
inline double median_seconds(const Call& call, double gap = 0) {
  std::vector<double> times;
  for (double total = 0; total < 0.05; total += gap + times.back()) {
    const auto resume = std::chrono::steady_clock::now() + std::chrono::duration<double>(gap);
    while (std::chrono::steady_clock::now() < resume) {
    }
    times.push_back(seconds_of(call));
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

/// Times one call, as the lowest of several medians. Reports that time and returns it.
inline double measure(benchmark::State& state, const Call& call, int rounds = 8) {
  double best = std::numeric_limits<double>::infinity();
  while (state.KeepRunning()) {
    for (int round = 0; round < rounds; ++round) best = std::min(best, median_seconds(call));
    state.SetIterationTime(best);
  }
  return best;
}

/// Times two calls in turns, so that a drift in the machine's speed hits both. Reports the second, and its ratio.
inline void compare(benchmark::State& state, const Call& baseline, const Call& candidate, int rounds = 10,
                    double gap = 0) {
  const auto rested = [gap](const Call& call) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));  // until the other call's idle threads stop spinning
    return median_seconds(call, gap);
  };
  double base = std::numeric_limits<double>::infinity();
  double best = base;
  while (state.KeepRunning()) {
    for (int round = 0; round < rounds; ++round) {
      base = std::min(base, rested(baseline));
      best = std::min(best, rested(candidate));
    }
    state.SetIterationTime(best);
  }
  state.counters["baseline_ms"] = base * 1e3;
  state.counters["ratio"] = best / base;
}

/// Registers a benchmark that calls measure() or compare() once.
inline auto* add(const std::string& name, const std::function<void(benchmark::State&)>& body) {
  return benchmark::RegisterBenchmark(name.c_str(), body)
      ->UseManualTime()
      ->Iterations(1)
      ->Unit(benchmark::kMillisecond);
}

/// `const Registration name([] { add(...); });` at namespace scope runs before main.
struct Registration {
  explicit Registration(void (*add_all)()) { add_all(); }
};

}  // namespace bench
