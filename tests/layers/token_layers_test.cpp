// The layers that treat each token alone, and their parameters.
#include "formula.hpp"
#include "support/allocations.hpp"

namespace attile::test {
namespace {

constexpr std::array precisions{Precision::float32, Precision::float64, Precision::bfloat16, Precision::float16,
                                Precision::int8};
constexpr std::array activations{Activation::none, Activation::relu, Activation::gelu, Activation::gelu_tanh,
                                 Activation::silu};

template <class T, class Layer>
void expect_formula(const Layer& layer, const Tensor<T, 2>& x) {
  const Doubles expected = formula(layer, x.template cast<double>());
  for_each_backend([&] { EXPECT_TRUE(is_close(layer(x), expected)); });
}

TEST(Linear, MatchesOnBothSidesOfEveryBlockSize) {
  std::size_t turn = 0;
  for (const Index tokens : {0, 1, 2, 3, 4, 5, 10, 14, 15, 20, 28, 29, 32, 49, 64, 65, 150, 300}) {
    for (const Shape<2>& size : {Shape<2>{1, 1}, {15, 17}, {70, 3}, {64, 261}, {1030, 18}, {6, 1100}, {1120, 13}}) {
      for (int repeat = 0; repeat < (tokens < 64 ? 5 : 1); ++repeat, ++turn) {
        SCOPED_TRACE(testing::Message() << tokens << " x " << size[0] << " x " << size[1] << ", turn " << turn);
        Linear layer = with_random_vectors(Linear(size[0], size[1], {turn % 3 > 0, activations[turn / 7 % 5]}, turn));
        layer.weight.convert(precisions[turn % 5]);
        const auto x = randn<bf16>({tokens, size[0]}, turn);
        const Doubles expected = formula(layer, x.cast<double>());
        const double magnitude = std::max(largest(expected), 2.0);
        for_each_backend([&] {
          EXPECT_TRUE(is_close(layer(x.cast<float>()), expected, tolerance<float>(magnitude)));
          EXPECT_TRUE(is_close(layer(x.cast<double>()), expected, tolerance<double>(magnitude)));
          EXPECT_TRUE(is_close(layer(x), expected, tolerance<bf16>(magnitude)));
        });
      }
    }
  }
}

TEST(Linear, TakesAnyLayoutAndThreadCount) {
  const Linear layer = with_random_vectors(Linear(200, 150));
  for (const Index tokens : {3, 130}) {
    const auto x = randn<float>({tokens, 2, 200}, 1);
    const auto rows = x.reshape({2 * tokens, 200});
    for_each_backend([&] {
      const auto expected = layer(rows, {.threads = 1});
      EXPECT_TRUE(same_bits(layer(rows, {.threads = 2}), expected));
      const Eigen::MatrixXf by_columns = layer(Eigen::MatrixXf(rows.matrix()));
      EXPECT_TRUE(same_bits(by_columns, expected));
      Tensor<float, 3> out({tokens, 2, 151});
      layer.forward_into(batch_first(out).slice(2, 0, 150), batch_first(x));
      EXPECT_TRUE(is_close(out.slice(2, 0, 150), expected.reshape({tokens, 2, 150})));
      EXPECT_EQ(largest(out.select(2, 150)), 0);
    });
  }
}

TEST(Linear, NaNStaysInItsToken) {
  for (const Index tokens : {2, 35}) {
    for (const Activation activation : activations) {
      const Linear layer(20, 20, {.activation = activation});
      auto x = randn<float>({tokens, 20}, 1);
      x(tokens - 1, 3) = NAN;
      const Doubles expected = formula(layer, x.cast<double>());
      for_each_backend([&] { EXPECT_TRUE(is_close(layer(x), expected, {0, 1e-5, true})); });
    }
  }
}

TEST(Linear, SaysWhatIsWrong) {
  Linear layer(4, 4);
  Tensor<float, 2> x({3, 4}), wide({3, 5});
  EXPECT_TRUE(is_refused([&] { layer(wide); }, {"attile::Linear:", "[3, 5]", "width of 4"}));
  EXPECT_TRUE(is_refused([&] { layer.forward_into(wide, x); }, {"out is [3, 5]", "[3, 4]"}));
  EXPECT_TRUE(is_refused([&] { layer.forward_into(x, x); }, {"overlaps x"}));
  EXPECT_TRUE(is_refused([&] { layer(x, {.threads = -1}); }, {"threads"}));
  EXPECT_TRUE(is_refused([&] { Linear(0, 4); }, {"inputs is 0"}));
  EXPECT_TRUE(is_refused([&] { Linear(4, 4, {}, uninitialized)(x); }, {"[4, 4]", "no values"}));
  EXPECT_TRUE(is_refused([&] { layer.weight.assign(wide); }, {"[3, 5]", "[4, 4]"}));
  EXPECT_TRUE(is_refused([&] { layer.weight.view<bf16>(); }, {"another type"}));
  EXPECT_TRUE(is_refused(
      [&] {
        layer.weight.assign(full<float>({4, 4}, INFINITY), Precision::int8);
      },
      {"int8", "inf"}));
  EXPECT_TRUE(same_bits(layer.weight.values(), Linear(4, 4).weight.values()));
  layer.bias = Linear(4, 5).bias;
  EXPECT_TRUE(is_refused([&] { layer(x); }, {"bias", "5"}));
}

TEST(Activations, MatchEverywhere) {
  std::vector<double> values{1e4, -1e4, 1e30, -1e30, 0, 1e-20};
  for (int i = -3000; i < 3000; ++i) values.push_back(i / 128.0);
  const Tensor<float, 1> x(values);
  for (const Activation activation : activations) {
    Tensor<double, 1> expected = x.cast<double>();
    for (double& value : expected) value = formula(value, activation);
    for_each_backend([&] {
      auto y = x;
      activate_into(y, y, activation);
      EXPECT_TRUE(is_close(y, expected, {epsilon<float>, epsilon<float>}));
      EXPECT_TRUE(is_close(y.slice(0, 0, 5), expected.slice(0, 0, 5), exact));
      EXPECT_TRUE(
          is_close(activate(x.cast<double>(), activation), expected, {2 * epsilon<double>, 2 * epsilon<double>}));
    });
  }
}

TEST(Activations, LayoutChangesNoBit) {
  const auto x = randn<bf16>({37, 140}, 1);
  const Tensor<bf16, 2> by_columns(x.transpose());
  for (const Activation activation : activations) {
    for_each_backend([&] {
      const Tensor<bf16, 2> expected = activate(x.cast<float>(), activation).cast<bf16>();
      EXPECT_TRUE(same_bits(activate(x, activation), expected));
      for (const Index step : {1, 2})
        EXPECT_TRUE(same_bits(activate(x.slice(1, 1, 129, step), activation), expected.slice(1, 1, 129, step)));
      auto y = by_columns;
      activate_into(y.transpose(), y.transpose(), activation);
      EXPECT_TRUE(same_bits(y.transpose(), expected));
    });
  }
}

TEST(Norm, MatchesAtAnyWidth) {
  for (const Index columns : {1, 15, 64, 65, 5000}) {
    for (const NormKind kind : {NormKind::layer, NormKind::rms}) {
      const Norm layer = with_random_vectors(Norm(columns, {kind, columns % 2 == 1, 1e-3}));
      const auto x = randn<float>({19, columns}, 1);
      expect_formula(layer, x);
      expect_formula(layer, x.cast<double>());
      expect_formula(layer, x.cast<bf16>());
      Eigen::MatrixXf by_columns = x.matrix();
      layer.forward_into(by_columns, by_columns);
      EXPECT_TRUE(same_bits(by_columns, layer(x)));
    }
  }
  EXPECT_TRUE(LayerNorm(4).bias && !RMSNorm(4).bias);
  EXPECT_TRUE(is_refused([] { LayerNorm(4, -1); }, {"epsilon is -1"}));
}

TEST(Norm, LosesNothingFarFromZero) {
  const Norm layer = with_random_vectors<Norm>(LayerNorm(777, 1e-12));
  auto x = randn<float>({4, 777}, 1);
  for (float& value : x) value += 10'000;
  expect_formula(layer, x);
  for (const float constant : {0.F, 0.1F, 10'000.3F, 1e30F}) {
    for_each_backend([&] {
      EXPECT_TRUE(is_close(layer(full<float>({1, 777}, constant)), layer.bias.values(), exact));
    });
  }
}

TEST(FeedForward, MatchesPlainAndGated) {
  for (std::size_t turn = 0; turn < 10; ++turn) {
    const Index columns = turn == 4 ? 1030 : 24;
    FeedForward layer = with_random_vectors(FeedForward(columns, {150, activations[turn % 5], turn<5, turn % 3> 0}));
    convert_parameters(layer, precisions[turn % 5]);
    for (const Index tokens : {2, 70}) expect_formula(layer, randn<float>({tokens, columns}, turn));
  }
}

TEST(Embedding, LooksUpAddsAndProjects) {
  Embedding table(9, 21);
  for (const Precision precision : precisions) {
    table.weight.convert(precision);
    table.scale = 3 - table.scale;  // 2 and 1 in turn
    const Doubles rows = table.weight.values<double>();
    const auto sum_of = [&](const std::vector<Index>& first, const std::vector<Index>& second) {
      Doubles sum({std::ssize(first), 21});
      detail::for_each_index(sum.shape(), [&](const Shape<2>& at) {
        const auto token = std::size_t(at[0]);
        sum(at) = table.scale * (rows(first[token], at[1]) + (second.empty() ? 0 : rows(second[token], at[1])));
      });
      return sum;
    };
    const std::vector<Index> ids{8, 0, 3, 3, 5};
    Linear head(21, 9, {.bias = false});
    head.weight = table.weight;
    for_each_backend([&] {
      auto x = table(ids), y = x, z = x;
      EXPECT_TRUE(is_close(x, sum_of(ids, {})));
      EXPECT_TRUE(is_close(table.operator()<bf16>(ids), sum_of(ids, {})));
      EXPECT_TRUE(same_bits(table.logits(x), head(x)));
      table.add_into(x, Tensor<Index, 1>({5}, {1, 1, 2, 2, 0}));
      EXPECT_TRUE(is_close(x, sum_of(ids, {1, 1, 2, 2, 0})));
      table.add_positions_into(y, {.key_lengths = {2, 3}, .packed = true});
      EXPECT_TRUE(is_close(y, sum_of(ids, {0, 1, 0, 1, 2})));
      table.add_positions_into(z, {.key_starts = {2}});
      EXPECT_TRUE(is_close(z, sum_of(ids, {0, 0, 0, 1, 2})));
    });
  }
  Tensor<float, 2> too_long({10, 21});
  EXPECT_TRUE(is_refused([&] { table({9}); }, {"id 9", "9 rows"}));
  EXPECT_TRUE(is_refused([&] { table({-1}); }, {"id -1"}));
  EXPECT_TRUE(is_refused([&] { table.add_positions_into(too_long); }, {"position 9", "9 rows"}));
}

TEST(Parameter, StartsAsXavierAndRoundsToNearest) {
  const Linear layer(300, 100, {}, 7);
  const auto weights = layer.weight.values();
  double squares = 0;
  for (const double weight : weights) squares += weight * weight;
  EXPECT_NEAR(squares / 30'000, 2.0 / 400, 1e-4);
  EXPECT_LE(largest(weights), std::sqrt(6.0 / 400));
  EXPECT_TRUE(same_bits(Linear(300, 100, {}, 7).weight.values(), weights));
  EXPECT_FALSE(same_bits(Linear(300, 100, {}, 8).weight.values(), weights));

  Parameter narrow = layer.weight;
  narrow.convert(Precision::int8);
  EXPECT_EQ(narrow.bytes(), 30'000 + 400);
  EXPECT_TRUE(is_close(narrow.values(), weights, {0, largest(weights) / 253.9}));
  const Tensor<float, 2> transposed(weights.transpose());
  narrow.assign(transposed.transpose(), Precision::bfloat16);
  EXPECT_TRUE(same_bits(narrow.view<bf16>(), weights.cast<bf16>()));
}

TEST(Parameter, TheVisitorNamesEachOnceAndLoadingStartsEmpty) {
  const Decoder decoder(8, {.layers = 1,
                            .layer = {.attention = {.bias = false},
                                      .feed_forward = {.gated = true, .bias = false},
                                      .norm = {NormKind::rms},
                                      .norm_first = true},
                            .relative_bias = PositionBiasConfig{}});
  std::string names;
  for_each_parameter(decoder, [&](const std::string& name, const Parameter& /*parameter*/) { names += name + ' '; });
  std::string expected = "relative_bias.weight ";
  for (const char* part :
       {"attention.query", "attention.key", "attention.value", "attention.output", "attention_norm",
        "cross_attention.query", "cross_attention.key", "cross_attention.value", "cross_attention.output",
        "cross_attention_norm", "feed_forward.gate", "feed_forward.up", "feed_forward.down", "feed_forward_norm"}) {
    expected.append("layers.0.").append(part).append(".weight ");
  }
  EXPECT_EQ(names, expected + "final_norm.weight ");
  const MultiHeadAttention& attention = decoder.layers[0].attention;
  EXPECT_FALSE(same_bits(attention.query.weight.values(), attention.key.weight.values()));

  // torch.nn.Transformer() has 44,140,544.
  const auto make = [] { EXPECT_EQ(count_parameters(Transformer({.final_norms = true}, uninitialized)), 44'140'544); };
  EXPECT_LT(bytes_allocated_by(make), 200'000U);
}

}  // namespace
}  // namespace attile::test
