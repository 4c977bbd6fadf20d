#include <gmock/gmock.h>

#include "attile/attention/weights.hpp"
#include "attile/inspect/report.hpp"
#include "attile/layers/backward/tape.hpp"
#include "attile/tensor/random.hpp"
#include "support/allocations.hpp"
#include "support/backends.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

using testing::HasSubstr;
using Batch = View<const float, 3>;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// From the whole matrices, in double.
HeadMeasures plain_measures(const View<const float, 2>& scores, const View<const float, 2>& products,
                            Index first_position) {
  HeadMeasures sums{.lowest_score = 1e300, .highest_score = -1e300};
  for (Index i = 0; i < scores.shape(0); ++i, ++sums.rows) {
    double keys = 0, sum = 0, squares = 0, total = 0, largest = 0;
    for (Index j = 0; j < scores.shape(1); ++j) total += std::exp(double{scores(i, j)});
    for (Index j = 0; j < scores.shape(1); ++j) {
      const double score = scores(i, j), weight = std::exp(score) / total;
      if (weight == 0) continue;
      const double product = products(i, j);
      ++keys;
      sum += product;
      squares += product * product;
      sums.lowest_score = std::min(sums.lowest_score, score);
      sums.highest_score = std::max(sums.highest_score, score);
      sums.entropy -= weight * std::log(weight);
      sums.mean_distance += weight * double(std::abs(first_position + i - j));
      largest = std::max(largest, weight);
    }
    sums.visible_keys += keys;
    sums.score_spread += std::sqrt(squares / keys - sum * sum / keys / keys);
    sums.largest_weight += largest;
  }
  return sums;
}

TEST(Diagnostics, MeasuresAreThoseOfTheWholeMatrix) {
  const auto q = randn<float>({4, 101, 24}, 1), k = randn<float>({2, 157, 24}, 2);
  for (Options options :
       {Options{},
        {.causal = true, .window = Window::last(40), .alibi_slopes = {0, 0.1F, 0.2F, 0.3F}, .scale = 0.7},
        {.score_rule = [](float score, int, int head, int i, int j) { return score - float(head * (i + j)) / 64; },
        .softcap = 2}}) {
    const auto scores = attention_scores(q, k, options), products = attention_scores(q, k, options, ScoreStage::capped);
    for_each_backend([&] {
      options.threads = 1;
      const std::vector<HeadMeasures> heads = measure_heads(q, k, options);
      options.threads = 0;
      ASSERT_EQ(heads.size(), 4);
      EXPECT_EQ(measure_heads(q, k, options)[3].entropy, heads[3].entropy);
      for (const HeadMeasures& head : heads) {
        const HeadMeasures sums = plain_measures(scores[head.head], products[head.head], 157 - 101);
        EXPECT_EQ(head.rows, 101);
        EXPECT_NEAR(head.lowest_score, sums.lowest_score, 1e-5);
        EXPECT_NEAR(head.highest_score, sums.highest_score, 1e-5);
        for (const auto mean : {&HeadMeasures::visible_keys, &HeadMeasures::score_spread, &HeadMeasures::entropy,
                                &HeadMeasures::largest_weight, &HeadMeasures::mean_distance}) {
          EXPECT_NEAR(head.*mean, sums.*mean / 101, 1e-5 * head.*mean);
        }
      }
    });
  }
}

TEST(Diagnostics, TakesExtremeScoresAndLeavesBiasesOutOfTheSpread) {
  const auto q = randn<float>({8, 16}, 1), k = randn<float>({40, 16}, 2);
  Tensor<float, 2> bias({8, 40});
  bias.slice(1, 30, 40).fill(std::numeric_limits<float>::lowest());
  for_each_backend([&] {
    const HeadMeasures huge = measure_heads(q, k, {.scale = 1e30}).at(0);
    EXPECT_EQ(std::tuple(huge.entropy, huge.largest_weight, huge.non_finite_scores), std::tuple(0.0, 1.0, 0));
    EXPECT_GT(huge.score_spread, 1e6);
    EXPECT_EQ(measure_heads(q, k, {.key_lengths = {0}}).at(0).rows, 0);
    EXPECT_NEAR(measure_heads(q, k, {.bias = bias}).at(0).score_spread, measure_heads(q, k).at(0).score_spread, 1e-5);
  });
}

TEST(Diagnostics, HoldsNoQuadraticMatrix) {
  const Index tokens = 4096;
  const auto x = randn<float>({tokens, 4}, 1);
  EXPECT_LT(bytes_allocated_by([&] { measure_heads(x, x, {.threads = 1}); }), 256 * tokens * sizeof(float));
}

constexpr Index model_width = 128;
const Shape<3> model_input{2, 32, model_width};

Report examined(const Stack& model, const Tensor<float, 3>& x = randn<float>(model_input, 7),
                const Options& options = {}) {
  Diagnostics diagnostics;
  Stack gradients = make_gradients(model);
  Tape<Stack> tape;
  diagnostics.check_finite("the output",
                           tape.forward(model, x, {.checkpoint = true}, options, {.observer = &diagnostics}));
  tape.backward(model, randn<float>(model_input, 8), gradients);
  return diagnose(diagnostics, gradient_norms(gradients));
}

std::string text_of(const Report& report) { return (std::ostringstream() << report).str(); }

TEST(Diagnose, IsQuietOnFreshModels) {
  for (const StackConfig& config :
       {StackConfig{.layers = 24},
        {.layers = 24, .layer = {.attention = {.causal = true, .rope = RopeOptions{}}, .norm_first = true}},
        {.layers = 3, .layer = {.attention = {.heads = 8, .alibi = true}}, .relative_bias = PositionBiasConfig{}}}) {
    const Report report = examined(Encoder(model_width, config, 1));
    EXPECT_THAT(text_of(report), HasSubstr("Nothing is wrong")) << report.tables();
    EXPECT_EQ(report.heads.back().rows, 2 * 32) << "backward's second run of a layer is not counted";
  }
}

TEST(Diagnose, FlagsAModelWithItsScaleRemoved) {
  const Report report = examined(Encoder(model_width, {.layers = 4, .layer = {.attention = {.scale = 1}}}, 1));
  ASSERT_EQ(report.findings.size(), 1) << report;
  EXPECT_TRUE(report.has(Fault::saturation));
  EXPECT_THAT(text_of(report),
              testing::AllOf(HasSubstr("in 4 of 4 layers"), HasSubstr("sqrt(head_dim)"), HasSubstr("Cure: ")));
}

/// Each layer is attention and then feed-forward, with or without residuals, and with or without a norm after.
Report examined_by_hand(Index layers, bool residuals, bool norms) {
  const Encoder model(model_width, {.layers = layers}, 1);
  Encoder gradients = make_gradients(model);
  struct Tapes {
    Tape<MultiHeadAttention> attention;
    Tape<FeedForward> feed_forward;
    Tape<Norm> norm;
  };
  std::vector<Tapes> tapes(model.depth());
  Diagnostics diagnostics;
  Tensor<float, 3> x = randn<float>(model_input, 7), d = randn<float>(model_input, 8);
  const auto step = [](Tensor<float, 3>& through, const View<float, 3>& branch, bool adds) {
    for (Index i = 0; i < through.size(); ++i) through.data()[i] = branch.data()[i] + (adds ? through.data()[i] : 0);
  };
  for (std::size_t i = 0; i < model.depth(); ++i) {
    const Block& layer = model.layers[i];
    step(x, tapes[i].attention.forward(layer.attention, x, {}, {}, {.observer = &diagnostics}), residuals);
    step(x, tapes[i].feed_forward.forward(layer.feed_forward, x), residuals);
    if (norms) step(x, tapes[i].norm.forward(layer.feed_forward_norm, x), false);
  }
  for (std::size_t i = model.depth(); i-- > 0;) {
    const Block& layer = model.layers[i];
    Block& to = gradients.layers[i];
    if (norms) step(d, tapes[i].norm.backward(layer.feed_forward_norm, d, to.feed_forward_norm), false);
    step(d, tapes[i].feed_forward.backward(layer.feed_forward, d, to.feed_forward), residuals);
    step(d, tapes[i].attention.backward(layer.attention, d, to.attention), residuals);
  }
  return diagnose(diagnostics, gradient_norms(gradients));
}

TEST(Diagnose, FlagsADeepStackWithoutResiduals) {
  for (const auto& [layers, norms] : {std::pair{12, false}, {12, true}, {32, false}}) {
    const Report report = examined_by_hand(layers, false, norms);
    ASSERT_EQ(report.findings.size(), 1) << report << report.tables();
    EXPECT_TRUE(report.has(Fault::vanishing_gradients));
    EXPECT_THAT(report.findings[0].cause, HasSubstr("residual"));
  }
  const Report healthy = examined_by_hand(12, true, true);
  EXPECT_THAT(text_of(healthy), HasSubstr("Nothing is wrong")) << healthy.tables();
}

TEST(Diagnose, NamesWhereNaNFirstShows) {
  const auto spoiled = [](const std::string& name) {
    Encoder model(model_width, {.layers = 3}, 1);
    for_each_parameter(model, [&](const std::string& path, Parameter& weight) {
      if (path == name) weight.view<float>()(0, 0) = not_a_number;
    });
    return text_of(examined(model));
  };
  EXPECT_THAT(spoiled("layers.0.feed_forward.down.weight"), HasSubstr("queries of layer 1's attention"));
  EXPECT_THAT(spoiled("layers.1.attention.key.weight"), HasSubstr("64 rows of the scores of layer 1's"));
  EXPECT_THAT(spoiled("layers.2.attention.value.weight"), HasSubstr("output of layer 2's"));
  EXPECT_THAT(spoiled("layers.2.feed_forward.down.weight"), HasSubstr("first shows in the output."));

  auto padded = randn<float>(model_input, 7);
  padded(1, 31, 0) = not_a_number;
  EXPECT_TRUE(examined(Encoder(model_width, {.layers = 1}, 1), padded, {.key_lengths = {32, 31}}).findings.empty());
}

TEST(GradientNorms, AreByLayer) {
  Encoder gradients = make_gradients(Encoder(8, {.layers = 2, .final_norm = true}));
  MultiHeadAttention& attention = gradients.layers[1].attention;
  attention.query.weight.view<float>()(0, 1) = 3;
  attention.key.weight.view<float>()(7, 7) = -4;
  attention.value.weight.view<float>()(2, 2) = 12;
  const std::vector<LayerGradient> layers = gradient_norms(gradients, "model.0");
  ASSERT_EQ(layers.size(), 3);
  EXPECT_EQ(std::tuple(layers[1].name, layers[1].stack, layers[1].parameters),
            std::tuple("model.0.layers.1", "model.0.layers", count_parameters(gradients.layers[1])));
  EXPECT_EQ(std::tuple(layers[1].norm, layers[1].query_key_norm, layers[1].value_norm), std::tuple(13.0, 5.0, 12.0));
  EXPECT_EQ(gradient_norms(gradients).back().name, "final_norm");

  attention.value.weight.view<float>()(2, 2) = not_a_number;
  EXPECT_THAT(text_of(diagnose(Diagnostics(), gradient_norms(gradients))), HasSubstr("the gradient of layers.1."));
  EXPECT_TRUE(is_refused([] { diagnose(Diagnostics()); }, {"nothing to judge"}));
  convert_parameters(gradients, Precision::bfloat16);
  EXPECT_TRUE(is_refused([&] { gradient_norms(gradients); }, {"layers.0.attention.query.weight", "make_gradients"}));
}

}  // namespace
}  // namespace attile::test
