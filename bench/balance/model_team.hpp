// A stand-in for detail::Team that runs nothing: it adds up what each task would cost, and how long each step would
// take.
#pragma once

#include <algorithm>
#include <attile/runtime/parallel.hpp>
#include <numeric>
#include <vector>

namespace balance {

using attile::Index;

class ModelTeam : attile::Executor {
 public:
  explicit ModelTeam(int threads) : threads_(threads) {}

  /// Settings under which attile plans for this many threads.
  attile::Threading threading() { return {0, this}; }
  int threads_for(double work) { return attile::detail::Team(threading()).threads_for(work); }

  /// One parallel step. Each task calls charge().
  template <class Task>
  void run(Index tasks, double work, const Task& task) {
    costs_.clear();
    for (Index index = 0; index < tasks; ++index) {
      costs_.push_back(0);
      task(index, nullptr);
    }
    total_ += std::accumulate(costs_.begin(), costs_.end(), 0.0);
    if (tasks > 0) elapsed_ += finish_time(std::min<Index>(threads_for(work), tasks));
  }
  void charge(double cost) { costs_.back() += cost; }

  double total() const { return total_; }
  /// The share of all the threads' time in which they work.
  double balance() const { return total_ / (elapsed_ * threads_); }

 private:
  int threads() const override { return threads_; }
  void parallel_for(int /*count*/, attile::TaskRef /*task*/) override { std::abort(); }

  /// As in Team::run: each thread takes its own run of tasks in order, and then helps with the next thread's.
  double finish_time(Index threads) const {
    const auto start_of = [&](Index thread) { return std::ssize(costs_) * thread / threads; };
    std::vector<Index> next(static_cast<std::size_t>(threads));
    for (Index thread = 0; thread < threads; ++thread) next.data()[thread] = start_of(thread);
    std::vector<double> clocks(next.size());
    for (std::size_t taken = 0; taken < costs_.size(); ++taken) {
      const auto idle = std::ranges::min_element(clocks);
      Index share = idle - clocks.begin();
      while (next.data()[share] == start_of(share + 1)) share = (share + 1) % threads;
      *idle += costs_.data()[next.data()[share]++];
    }
    return std::ranges::max(clocks);
  }

  int threads_;
  std::vector<double> costs_;  // of the step in hand
  double total_ = 0, elapsed_ = 0;
};

}  // namespace balance
