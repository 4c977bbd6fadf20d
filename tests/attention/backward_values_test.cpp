// The gradients' values: against finite differences in double, and against the reference in every format.
#include "attile/attention/attention.hpp"
#include "attile/attention/backward.hpp"
#include "attile/positions/relative_bias.hpp"
#include "attile/reference/backward.hpp"
#include "attile/reference/positions.hpp"
#include "generator.hpp"
#include "gradients.hpp"

namespace attile::test {
namespace {

/// The inputs of a problem in double, laid out as their gradients are.
AllGradients inputs_of(Training& p, const AllGradients& like) {
  AllGradients inputs{p.q, p.k, p.v, like.bias, Doubles(like.sinks.shape(), p.options.sinks)};
  fill(p.has_relative_bias() ? along_diagonals(inputs.bias, p.options.bias.shape()) : inputs.bias.view(),
       [&](const Shape<4>& at) { return p.options.bias(at[0], at[1], at[2], at[3]); });
  return inputs;
}

using Attend = Doubles (*)(const Doubles&, const Doubles&, const Doubles&, const Options&);

/// The slope of sum(d_out * out) as one input moves along a direction, by a central difference.
double measured_slope(Attend attend, const Training& p, const AllGradients& inputs, Doubles AllGradients::*moved,
                      const Doubles& direction) {
  constexpr double step = 0x1p-20;
  const auto output_at = [&](double distance) {
    AllGradients x = inputs;
    (x.*moved).array() += distance * direction.array();
    Options options = p.options;
    if (options.bias)
      options.bias = p.has_relative_bias() ? along_diagonals(x.bias, options.bias.shape()) : x.bias.view();
    std::transform(x.sinks.begin(), x.sinks.end(), options.sinks.begin(), [](double sink) { return float(sink); });
    return attend(x.q, x.k, x.v, options);
  };
  const Doubles ahead = output_at(step), behind = output_at(-step);
  return ((ahead.array() - behind.array()) * p.d_out.array()).sum() / (2 * step);
}

TEST(FiniteDifferences, AgreeWithEachElementOfTheReference) {
  const Sizes sizes{.heads = 2, .kv_heads = 1, .queries = 5, .keys = 6, .dim = 3, .value_dim = 2};
  for (auto& [option, p] : each_option(formats[1], sizes)) {
    const AllGradients expected = p.expected(), inputs = inputs_of(p, expected);
    for (const auto& [name, member] : each_gradient) {
      Doubles measured((inputs.*member).shape());
      for (Index i = 0; i < measured.size(); ++i) {
        Doubles direction(measured.shape());
        direction.data()[i] = 1;
        measured.data()[i] = measured_slope(reference::attention, p, inputs, member, direction);
      }
      EXPECT_TRUE(is_close(expected.*member, measured, {.absolute = 1e-8})) << name << " with " << option;
      EXPECT_TRUE(measured.empty() || largest(measured) > 0.01) << name << " with " << option;
    }
  }
}

TEST(FiniteDifferences, AgreeWithTheFastPathAlongRandomDirections) {
  const Sizes sizes{.heads = 4, .kv_heads = 2, .queries = 29, .keys = 70, .dim = 7, .value_dim = 5};
  for_each_backend([&] {
    for (auto& [option, p] : each_option(formats[1], sizes)) {
      const AllGradients actual = p.gradients(), inputs = inputs_of(p, actual);
      for (const auto& [name, member] : each_gradient) {
        for (std::uint64_t seed = 0; seed < 2 && !(actual.*member).empty(); ++seed) {
          Doubles direction = randn<double>((actual.*member).shape(), seed);
          for (double& x : direction) x = x < 0 ? -1 : 1;
          EXPECT_NEAR(((actual.*member).array() * direction.array()).sum(),
                      measured_slope(attention, p, inputs, member, direction), 1e-7)
              << name << " with " << option;
        }
      }
    }
  });
}

TEST(Gradients, RandomOptionsAgreeWithFloat64) {
  for (std::uint64_t seed = 0; seed < 720 && !HasFailure(); ++seed) {
    Generator generator(4'000'000 + seed);
    Training p(generator.problem(formats[seed % formats.size()]));
    p.options.score_rule = {};
    p.d_out_layout = generator.layout(true);
    for (Layout* written : {&p.d_q_layout, &p.d_k_layout, &p.d_v_layout, &p.d_bias_layout})
      *written = generator.layout(false);
    const Shape<4> pairs = p.options.bias.shape();
    if (seed % 5 < 2 && pairs[2] > 1 && pairs[3] > 1) p.set_relative_bias(pairs);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + p.description() + "," + generator.chosen());
    const GradientOracle oracle(p);
    for_each_backend([&] { EXPECT_TRUE(oracle.accepts(p.gradients())); });
  }
}

TEST(Gradients, TheOracleRejectsOneKeyTooFew) {
  for (const Format& format : formats) {
    Training p({format, {.queries = 20, .keys = 200}});
    const GradientOracle oracle(p);
    p.options.key_lengths = {199};
    EXPECT_FALSE(oracle.accepts(p.gradients())) << format.name;
  }
}

/// The oracle allows for the worst case, which in a half type is a wide margin. On plain inputs errors mostly cancel.
void expect_error_of_a_few_roundings(const Training& p) {
  const AllGradients expected = p.expected();
  for_each_backend([&] {
    const AllGradients actual = p.gradients();
    for (const auto& [name, member] : each_gradient) {
      const bool is_of_keys = member == &AllGradients::k || member == &AllGradients::v;
      const double allowed = with_type(is_of_keys ? p.format.key : p.format.query,
                                       []<class T>(T) { return epsilon<T> + 16 * epsilon<Accumulator<T>>; });
      // A sink's gradient is a few numbers, each a sum that mostly cancels.
      EXPECT_LE(((actual.*member).array() - (expected.*member).array()).matrix().norm(),
                (member == &AllGradients::sinks ? 4 : 1) * allowed * (expected.*member).array().matrix().norm())
          << name << ", " << p.description();
    }
  });
}

TEST(Gradients, ErrorIsAFewRoundingsWithEachOption) {
  for (const Format& format : formats) {
    for (const auto& [option, p] :
         each_option(format, {.heads = 3, .kv_heads = 1, .queries = 37, .keys = 71, .dim = 18, .value_dim = 21})) {
      SCOPED_TRACE(option);
      expect_error_of_a_few_roundings(p);
    }
  }
}

TEST(Gradients, ErrorIsAFewRoundingsAtAnyDimAndLength) {
  for (const Format& format : formats) {
    for (const Index dim : {1, 3, 80, 96, 576})
      expect_error_of_a_few_roundings(Training({format, {.queries = 110, .keys = 70, .dim = dim}, {.causal = true}}));
    expect_error_of_a_few_roundings(Training({format, {.queries = 5, .keys = 9000, .dim = 8}}));
    expect_error_of_a_few_roundings(Training({format, {.queries = 9000, .keys = 5, .dim = 8}}));
  }
}

TEST(Gradients, ComeBackInTheFamilyOfEachArgument) {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(9, 4), d_out = Eigen::MatrixXf::Random(9, 4);
  const auto v = randn<float>({9, 4}, 1);
  SavedState<float> saved;
  const Eigen::MatrixXf out = attention(x, 2 * x, v, {.causal = true}, saved);
  const auto d = attention_backward(d_out, x, 2 * x, v, out, saved, {.causal = true});
  static_assert(std::is_same_v<decltype(d), const Gradients<Eigen::MatrixXf, Eigen::MatrixXf, Tensor<float, 2>>>);

  const auto widened = [](const auto& array) { return reference::formula::doubles<4>(array); };
  const auto expected =
      reference::attention_backward(widened(d_out), widened(x), widened(2 * x), widened(v), {.causal = true});
  EXPECT_TRUE(is_close(out, attention(x, 2 * x, v, {.causal = true})));
  EXPECT_TRUE(is_close(d.q, expected.q[0][0]));
  EXPECT_TRUE(is_close(d.k, expected.k[0][0]));
  EXPECT_TRUE(is_close(d.v, expected.v[0][0]));
}

TEST(FiniteDifferences, AgreeWithTheGradientOfT5sTable) {
  const RelativeBiasOptions decoder{.bidirectional = false, .max_distance = 9, .query_offset = 3};
  for (const RelativeBiasOptions& buckets : {RelativeBiasOptions{.max_distance = 12}, decoder}) {
    for (const Index queries : {1, 20}) {
      const Training p({formats[1], {.batch = 2, .heads = 2, .queries = queries, .keys = 30, .dim = 4}});
      const auto table = randn<double>({8, 2}, 1);
      const auto bias = relative_bias(table, queries, 30, buckets);
      SavedState<double> saved;
      const Doubles out = attention(p.q, p.k, p.v, {.bias = bias}, saved);
      RelativeBias<double> d_bias(2, queries, 30);
      attention_backward(p.d_out, p.q, p.k, p.v, out, saved, {.bias = bias}, {.bias = d_bias.view()});

      Tensor<double, 2> measured(table.shape());
      detail::for_each_index(table.shape(), [&](const Shape<2>& at) {
        for (const double step : {1e-6, -1e-6}) {
          Tensor<double, 2> moved = table;
          moved(at) += step;
          const Doubles output =
              attention(p.q, p.k, p.v, {.bias = reference::relative_bias(moved, queries, 30, buckets)});
          measured(at) += (output.array() * p.d_out.array()).sum() / (2 * step);
        }
      });
      EXPECT_GT(largest(measured), 0.01);
      EXPECT_TRUE(is_close(d_bias.summed_by_bucket(8, buckets), measured, {.absolute = 1e-7}));
    }
  }
}

}  // namespace
}  // namespace attile::test
