#include "attile/reference/attention.hpp"
#include "problem.hpp"

namespace attile::test {
namespace {

double longest_finite_row(const Doubles& x) {
  double longest = 0;
  for (Index first = 0; first < x.size(); first += x.shape(3)) {
    const double norm = x.array().segment(first, x.shape(3)).matrix().norm();
    if (std::isfinite(norm)) longest = std::max(longest, norm);
  }
  return longest;
}

std::vector<double> scaled_magnitudes(const Numbers& numbers, double factor) {
  std::vector<double> result = numbers.values;
  for (double& value : result) value = std::abs(value) * factor;
  return result;
}

}  // namespace

Oracle::Oracle(const Problem& problem)
    : problem_(problem),
      q_(as_given(problem.format.query, problem.q, problem.q_layout)),
      k_(as_given(problem.format.key, problem.k, problem.k_layout)),
      log_sum_exp_(reference::log_sum_exp(q_, k_, problem.options)),
      accumulator_epsilon_(problem.format.query == ElementType::float64 ? epsilon<double> : epsilon<float>) {
  // A score that matters is no larger than |scale| |q| |k| plus the log-sum-exp, and its error is a weight's too.
  const Options& options = problem.options;
  const double scale = options.scale.value_or(1 / std::sqrt(std::max(1.0, double(q_.shape(3))))) / options.temperature;
  const double product = std::abs(scale) * longest_finite_row(q_) * longest_finite_row(k_);
  score_error_ = 2 * accumulator_epsilon_ * (product + largest(log_sum_exp_));
  score_error_ += epsilon<double> * std::sqrt(double(k_.shape(2)));  // the oracle's own, as it sums in one chain

  // Attending to [V, |V|] gives each output beside the size of the terms that it sums.
  const Doubles v = as_given(problem.format.key, problem.v, problem.v_layout);
  const Index dim = v.shape(3);
  Doubles both({v.shape(0), v.shape(1), v.shape(2), 2 * dim});
  fill(both.slice(3, 0, dim), [&](const Shape<4>& at) { return v(at); });
  fill(both.slice(3, dim, 2 * dim), [&](const Shape<4>& at) { return std::abs(v(at)); });
  const Doubles result = reference::attention(q_, k_, both, options);
  output_ = Doubles(result.slice(3, 0, dim));
  output_allowance_ = scaled_magnitudes(result.slice(3, dim, 2 * dim), problem.tolerance(1).absolute + score_error_);
}

Tolerance Oracle::final_rounding() const {
  Tolerance allowed = problem_.tolerance(0);
  allowed.absolute += 0x1p-100;  // weights too small for a normal float may be dropped
  return allowed;
}

testing::AssertionResult Oracle::accepts_output(const Doubles& actual) const {
  return is_close(actual, output_, final_rounding(), output_allowance_);
}

testing::AssertionResult Oracle::accepts(const Merged& actual) const {
  // The sum may be of the same rounded weights as the output is.
  const double sum_error = problem_.tolerance(1).absolute;
  testing::AssertionResult result = is_close(actual.log_sum_exp, log_sum_exp_, {.absolute = score_error_ + sum_error});
  return result ? accepts_output(actual.output) : result << " in the log-sum-exp";
}

testing::AssertionResult Oracle::accepts_weights(const Doubles& actual) const {
  Tolerance allowed = final_rounding();
  allowed.relative += 16 * accumulator_epsilon_ + score_error_;
  // A tiny weight comes from a score far below the largest, whose own rounding is larger.
  const Doubles expected = reference::attention_weights(q_, k_, problem_.options);
  std::vector<double> more(expected.begin(), expected.end());
  for (double& weight : more) weight *= weight > 0 ? 2 * accumulator_epsilon_ * std::abs(std::log(weight)) : 0;
  return is_close(actual, expected, allowed, more);
}

testing::AssertionResult Oracle::accepts_scores(const Doubles& actual, ScoreStage stage) const {
  Tolerance allowed = final_rounding();
  allowed.relative += 4 * accumulator_epsilon_;
  allowed.absolute += 16 * accumulator_epsilon_ + score_error_;
  return is_close(actual, reference::attention_scores(q_, k_, problem_.options, stage), allowed);
}

void expect_right_output(const Problem& problem) {
  SCOPED_TRACE(problem.description());
  const Oracle oracle(problem);
  for_each_backend([&] { EXPECT_TRUE(oracle.accepts_output(problem.output())); });
}

}  // namespace attile::test
