// The learning rate as a function of the step.
#pragma once

#include <functional>

#include "attile/layers/layer.hpp"
#include "attile/training/checks.hpp"

namespace attile {

/// A constant, or any function of the step, which counts from 1.
class Schedule {
 public:
  Schedule(double rate) : rate_([rate](Index /*step*/) { return rate; }) {}
  template <class Rate>
  requires std::is_invocable_r_v<double, const Rate&, Index> Schedule(Rate rate) : rate_(std::move(rate)) {}

  double operator()(Index step) const { return rate_(step); }

 private:
  std::function<double(Index)> rate_;
};

/// That of "Attention Is All You Need": it rises in a line for `warmup_steps`, to factor / sqrt(width * warmup_steps),
/// and then falls as 1 / sqrt(step).
inline Schedule warmup_schedule(Index width, Index warmup_steps = 4000, double factor = 1) {
  constexpr const char* function = "warmup_schedule";
  detail::check_positive(function, "width", width);
  detail::check_positive(function, "warmup_steps", warmup_steps);
  detail::check_not_negative(function, "factor", factor);
  return [=, peak = factor / std::sqrt(double(width) * double(warmup_steps))](Index step) {
    detail::check_positive(function, "step", step);
    const double progress = double(step) / double(warmup_steps);
    return peak * std::min(progress, 1 / std::sqrt(progress));
  };
}

}  // namespace attile
