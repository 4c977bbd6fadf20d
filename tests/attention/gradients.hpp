// A Problem that is also differentiated, and what float64 says of its gradients.
#pragma once

#include "problem.hpp"

namespace attile::test {

/// The gradients of a bias and of the sinks are empty without those options.
struct AllGradients {
  Doubles q, k, v;
  Doubles bias;   ///< of its shape; for a relative one, [batch, heads, 1, diagonals]
  Doubles sinks;  ///< [1, 1, 1, heads]
};

inline constexpr std::array<std::pair<const char*, Doubles AllGradients::*>, 5> each_gradient{
    {{"d_q", &AllGradients::q},
     {"d_k", &AllGradients::k},
     {"d_v", &AllGradients::v},
     {"d_bias", &AllGradients::bias},
     {"d_sinks", &AllGradients::sinks}}};

struct Training : Problem {
  Doubles d_out;
  Layout d_out_layout, d_q_layout, d_k_layout, d_v_layout, d_bias_layout;

  /// With a standard normal d_out that the format holds exactly.
  explicit Training(Problem problem);

  /// Sets a standard normal bias of this shape that has one number for each diagonal.
  void set_relative_bias(const Shape<4>& shape);
  bool has_relative_bias() const;

  /// Runs both passes between guard pages, into memory that holds NaN.
  AllGradients gradients() const;
  /// From reference::attention_backward in double, for the rounded inputs.
  AllGradients expected() const;
};

class GradientOracle {
 public:
  explicit GradientOracle(const Training& problem);

  /// Holds each element to what rounding can do to the terms that it sums.
  testing::AssertionResult accepts(const AllGradients& actual) const;

 private:
  AllGradients expected_, term_sizes_;
  Tolerance final_rounding_;
  double error_of_a_term_;
};

testing::AssertionResult same_bits(const AllGradients& actual, const AllGradients& expected);

/// [batch, heads, 1, queries + keys - 1] seen as a relative bias of this shape.
View<double, 4> along_diagonals(Doubles& diagonals, const Shape<4>& shape);

/// Each pattern and built-in score option alone, and many at once, for a batch of 2 and at least 5 tokens.
std::vector<std::pair<const char*, Training>> each_option(const Format& format, const Sizes& sizes);

}  // namespace attile::test
