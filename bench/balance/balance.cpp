// Prints a model of the load balance on many threads, for each workload of a CSV file. README.md has the method.
#include <attile/attention/backward_schedule.hpp>
#include <attile/attile.hpp>
#include <fstream>
#include <iostream>
#include <sstream>

#include "model_team.hpp"

namespace balance {
namespace {

using namespace attile::detail;
namespace kernels = attile::kernels;

constexpr attile::Isa isa = attile::Isa::avx512;
constexpr Index lanes = 16;
constexpr double large_share = 2e6;  // multiply-adds for each thread; the planner splits keys no finer
constexpr double good_balance = 0.9;
constexpr float nothing = 0;  // where every array points

/// A row of workloads.csv.
struct Workload {
  std::string name, group, type, extra;
  Index batch = 0, heads = 0, kv_heads = 0, queries = 0, keys = 0, dim = 0, causal = 0, window = 0;

  explicit Workload(std::string line) {
    std::ranges::replace(line, ',', ' ');
    std::istringstream fields(line);
    fields >> name >> group >> batch >> heads >> kv_heads >> queries >> keys >> dim >> type >> causal >> window;
    if (!fields) throw std::runtime_error("this is not a workload: " + line);
    fields >> extra;
  }

  bool learns_bias() const { return extra == "learned" || extra == "relative"; }
  bool is_training() const { return extra == "backward" || extra == "dropout" || learns_bias(); }
};

/// A workload's call, over arrays that have shapes and no memory.
class Call {
 public:
  explicit Call(const Workload& w) : w_(w), options_{.causal = w.causal != 0} {
    if (w.window) options_.window = attile::Window::last(w.window + 1);
    options_.packed = w.extra == "packed";
    for (Index i = 0; i < w.batch && (options_.packed || w.extra == "padding"); ++i)
      options_.key_lengths.push_back(w.keys - ceil_div((w.keys - w.keys / 8) * i, std::max<Index>(w.batch - 1, 1)));
    const AnyView q = array(w.heads, w.queries), k = array(w.kv_heads, w.keys);
    static_cast<kernels::Job&>(job_) = make_job(q, q, {k}, {k}, options_);
    if (w.is_training()) job_.result = kernels::Result::output_for_backward;
    const attile::Shape<4> pairs{1, w.heads, w.queries, w.keys};
    if (w.extra == "learned") job_.d_bias = attile::View<const float, 4>(&nothing, pairs);
    if (w.extra == "relative")
      job_.d_bias = attile::View<const float, 4>(&nothing, pairs, {0, w.queries + w.keys, -1, 1});
    extents_ = check_attention("balance", q, k, k, options_);
  }

  /// The steps of run_rounds: for each round its tasks, and then the merges of split keys.
  void forward(ModelTeam& team) const {
    Planner planner(job_, extents_, isa, lanes);
    const Index max_panels = kernels::Workspace<float>::panels_for(planner.panel_rows(), w_.dim, w_.dim);
    const Scratch plans(Round<float>::bytes(job_));
    while (!planner.done()) {
      Round<float> round(job_, plans.data());
      while (!planner.done() && round.has_room()) round.add(planner.next());
      const Index tasks = round.make_tasks(team.threads_for(round.work()), max_panels);
      team.run(tasks, round.work(), [&](Index index, std::byte* /*scratch*/) {
        const auto [task, plan, split] = round.assignment(index);
        team.charge(cost(*plan, task.panels, task.keys));
      });
      const double merging = 8.0 * double(w_.dim);  // a row of one split
      team.run(tasks, merging * double(round.partial_rows()), [&](Index index, std::byte* /*scratch*/) {
        const auto [task, plan, split] = round.assignment(index);
        if (plan->splits > 1 && split == 0) team.charge(merging * double(plan->splits * task.rows().size()));
      });
    }
  }

  void backward(ModelTeam& team) const {
    std::vector<SequencePlan> plans;
    for (Planner planner(job_, extents_, isa, lanes); !planner.done();) plans.push_back(planner.next());
    const BiasGradient<float> bias(job_, extents_, plans.data());
    BackwardSchedule<float>(plans.data(), extents_.sequences, w_.kv_heads, bias, team.threading())
        .run(team, [&](const GridCell& cell, std::byte* /*scratch*/) {
          team.charge(2.5 * cost(*cell.plan, cell.panels(), cell.keys()));
        });
  }

 private:
  AnyView array(Index heads, Index tokens) const {
    const std::vector<Index>& lengths = options_.key_lengths;
    if (options_.packed) tokens = std::accumulate(lengths.begin(), lengths.end(), Index{0});
    return attile::View<const float, 4>(&nothing, {options_.packed ? 1 : w_.batch, heads, tokens, w_.dim});
  }

  /// In multiply-adds, by the planner's own rates: each vector of rows over the keys that it sees and 16 more, to
  /// start and to finish. A few rows alone wait for memory as long as 12 compute.
  double cost(const SequencePlan& plan, Range panels, Range keys) const {
    const Range rows = plan.layout.rows_of(panels);
    Index pairs = 0;
    for (Index row = rows.begin; row < rows.end; row += lanes) {
      const Index end = std::min(row + lanes, rows.end);
      const Range seen = plan.pattern.sliding_run({row / job_.group, ceil_div(end, job_.group)}).within(keys);
      const Index height = row < plan.layout.lane_rows() ? lanes : row > 0 ? end - row : 12;
      if (!seen.empty()) pairs += height * (seen.size() + kernels::max_lanes);
    }
    return double(pairs * 2 * w_.dim);
  }

  const Workload& w_;
  attile::Options options_;
  kernels::BackwardJob job_;
  Extents extents_;
};

void print_table(std::istream& file) {
  std::cout << "A MODEL of the load balance, not a measurement. In brackets: too small to split so far. In bold: large "
               "enough, and below 90%.\n\n| Workload | 16 threads | 64 threads |\n|---|--:|--:|\n";
  int large = 0, uneven = 0;
  std::string line;
  for (std::getline(file, line); std::getline(file, line);) {
    const Workload w(line);
    const Call call(w);
    std::cout << "| " << w.name;
    for (const int threads : {16, 64}) {
      ModelTeam team(threads);
      call.forward(team);
      if (w.is_training()) call.backward(team);
      const bool is_large = team.total() >= large_share * threads,
                 is_uneven = is_large && team.balance() < good_balance;
      const std::string percent = std::to_string(static_cast<int>(100 * team.balance() + 1e-9)) + "%";
      std::cout << " | " << (is_uneven ? "**" + percent + "**" : is_large ? percent : "(" + percent + ")");
      large += is_large;
      uneven += is_uneven;
    }
    std::cout << " |\n";
  }
  std::cout << "\nOf the " << large << " that are large enough, " << uneven << " are below 90%.\n";
}

}  // namespace
}  // namespace balance

int main(int argc, char** argv) try {
  std::ifstream file(argc == 2 ? argv[1] : "");
  if (!file) throw std::runtime_error("give the path of one readable file, laid out as bench/peers/workloads.csv");
  balance::print_table(file);
} catch (const std::exception& error) {
  std::cerr << "balance: " << error.what() << '\n';
  return 1;
}
