#include "attile/reference/memory.hpp"

#include <map>

#include "attile/inspect/capture.hpp"
#include "layers/formula.hpp"
#include "support/executor.hpp"

namespace attile::test {
namespace {

constexpr Index memory_width = 12;

TransformerXLConfig small_xl(Index memory) {
  return {.layers = 2, .memory = memory, .heads = 2, .head_dim = 5, .feed_forward = {.hidden = 16}};
}

/// Calls step(segment of x) for each segment in turn, and joins the results.
template <class T, class Step>
Tensor<T, 3> in_segments(const Tensor<T, 3>& x, Index segment, const Step& step) {
  Tensor<T, 3> out(x.shape());
  for (Index first = 0; first < x.shape(1); first += segment) {
    const Index end = std::min(first + segment, x.shape(1));
    copy(out.slice(1, first, end), step(x.slice(1, first, end)));
  }
  return out;
}

/// Two sequences in segments, with the state that the model keeps, against its twin on each.
template <class T, class Model, class Memory>
void expect_like_twin(const Model& model, Memory memory, Index tokens, Index segment, Tolerance allowed) {
  const auto x = randn<T>({2, tokens, memory_width}, 1);
  const auto out = in_segments(x, segment, [&](const View<const T, 3>& part) { return model(part, memory); });
  const auto wide = x.template cast<double>();
  for (Index i = 0; i < 2; ++i) {
    EXPECT_TRUE(is_close(out[i], reference::forward(model, to_matrix(wide[i]), segment), allowed)) << segment;
  }
}

/// Outputs are of about size 1 to 4, after a dozen steps that each round.
template <class T>
constexpr Tolerance through_layers{0, 64 * epsilon<T>};
template <>
constexpr Tolerance through_layers<bf16>{0, 8 * epsilon<bf16>};

TEST(RelativeAttention, MatchesItsFourTermsAcrossBlocksOfQueriesAndKeys) {
  const auto layer = with_random_vectors(RelativeAttention(6, 2, 0, 1));
  for (const auto& [memory, tokens] :
       {std::pair<Index, Index>{0, 1}, {0, 193}, {5, 1}, {7, 0}, {1023, 2}, {900, 200}}) {
    const Eigen::MatrixXd x = to_matrix(randn<double>({memory + tokens, 6}, 2));
    const Eigen::MatrixXd expected = reference::forward(layer, x.bottomRows(tokens), x.topRows(memory));
    const auto narrow = Tensor<float, 2>(x);
    EXPECT_TRUE(is_close(layer(narrow, memory), expected, through_layers<float>)) << memory << " + " << tokens;
    // The angles of long distances are themselves rounded.
    EXPECT_TRUE(is_close(layer(x, memory), expected, {0, double(64 + memory) * epsilon<double>})) << memory;
  }
  EXPECT_TRUE(is_refused([&] { layer(zeros<float>({3, 6}), 4); }, {"RelativeAttention", "memory is 4", "[3, 6]"}));
}

TEST(TransformerXL, MatchesItsTwinWithAnyMemoryAndSegments) {
  for (const Index memory : {0, 3, 8, 100}) {
    const auto model = with_random_vectors(TransformerXL(memory_width, small_xl(memory), 1));
    for (const Index segment : {1, 5, 8}) {
      expect_like_twin<double>(model, SegmentMemory<double>(), 21, segment, through_layers<double>);
      expect_like_twin<float>(model, SegmentMemory<float>(), 21, segment, through_layers<float>);
    }
    expect_like_twin<bf16>(model, SegmentMemory<bf16>(), 21, 5, through_layers<bf16>);
  }
}

TEST(TransformerXL, WithMemoryForEverythingSegmentsChangeNothing) {
  const auto model = with_random_vectors(TransformerXL(memory_width, small_xl(30), 1));
  const auto x = randn<float>({1, 30, memory_width}, 2);
  SegmentMemory<float> once, often;
  const auto parts = in_segments(x, 4, [&](const View<const float, 3>& part) { return model(part, often); });
  EXPECT_TRUE(is_close(parts, model(x.view(), once), through_layers<float>));
}

TEST(TransformerXL, RefusesAnotherModelsMemoryAndKeepsItsOwnOnAnError) {
  TransformerXL model(memory_width, small_xl(4), 1);
  const auto x = randn<float>({2, 6, memory_width}, 2);
  SegmentMemory<float> memory;
  model(x.view(), memory);
  const SegmentMemory<float> before = memory;
  SegmentMemory<float> shallow{{memory.layers[0]}}, compressed{memory.layers, 1};
  EXPECT_TRUE(is_refused([&] { model(x.slice(0, 0, 1), memory); }, {"TransformerXL", "[2, 4, 12]", "[1, 6, 12]"}));
  EXPECT_TRUE(is_refused([&] { model(x.slice(2, 0, 5), memory); }, {"[2, 6, 5]", "width of 12"}));
  EXPECT_TRUE(is_refused([&] { model(x.view(), shallow); }, {"memory has 1 layers"}));
  EXPECT_TRUE(is_refused([&] { model(x.view(), compressed); }, {"compressed"}));
  EXPECT_TRUE(is_refused([] { TransformerXL(memory_width, small_xl(-1)); }, {"memory is -1"}));
  model.layers[1].attention.position_bias = Parameter::vector(3, 0, 0);
  EXPECT_TRUE(is_refused([&] { model(x.reverse(1), memory); }, {"u or v is [1, 3]"}));
  EXPECT_TRUE(same_bits(memory.layers[0], before.layers[0]));
}

TEST(CompressiveTransformer, MatchesItsTwinWithEachCompression) {
  for (const Compression compression : {Compression::mean, Compression::max, Compression::convolution}) {
    for (const Index slots : {0, 4}) {
      const auto model =
          with_random_vectors(CompressiveTransformer(memory_width, {small_xl(6), slots, 3, compression}, 1));
      for (const Index segment : {1, 6, 7, 25}) {
        expect_like_twin<double>(model, SegmentMemory<double>(), 38, segment, through_layers<double>);
      }
      expect_like_twin<float>(model, SegmentMemory<float>(), 38, 6, through_layers<float>);
    }
  }
}

TEST(CompressiveTransformer, KeepsTheMeansOfOldTokensBeforeTheRecentOnes) {
  const CompressiveTransformer model(1, {{.layers = 1, .memory = 2}, 2, 2, Compression::mean});
  const Tensor<float, 3> x({1, 9, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
  SegmentMemory<float> memory;
  model(x.view(), memory);
  EXPECT_EQ(memory.compressed, 2);
  EXPECT_TRUE(same_bits(memory.layers[0], Tensor<float, 3>({1, 5, 1}, {3.5F, 5.5F, 7, 8, 9})));
  EXPECT_TRUE(is_refused([] { CompressiveTransformer(4, {.rate = 0}); }, {"rate is 0"}));
}

TEST(CompressiveTransformer, PoolingKeepsANanFromAnyOfASlotsTokens) {
  for (const Compression compression : {Compression::mean, Compression::max}) {
    const CompressiveTransformer model(1, {{.layers = 1, .memory = 0}, 1, 3, compression});
    for (Index token = 0; token < 3; ++token) {
      Tensor<float, 3> x({1, 3, 1}, {1, 3, 2});
      x(0, token, 0) = NAN;
      SegmentMemory<float> memory;
      model(std::as_const(x).view(), memory);
      EXPECT_TRUE(std::isnan(memory.layers[0](0, 0, 0))) << token;
    }
  }
}

TEST(ExternalMemory, MatchesItsTwin) {
  const auto layer = with_random_vectors(ExternalMemory(memory_width, {.slots = 7, .heads = 2, .dim = 5}, 1));
  for (const Index segment : {1, 4}) {
    expect_like_twin<double>(layer, layer.make_memory<double>(2), 9, segment, through_layers<double>);
    expect_like_twin<float>(layer, layer.make_memory(2), 9, segment, through_layers<float>);
  }
  // More tokens than one block of weights, whose sums are some 40 times as large.
  expect_like_twin<double>(layer, layer.make_memory<double>(2), 303, 300, tolerance<double>(40, 64));
}

TEST(ExternalMemory, RecallsWhatWasWrittenUnderAKey) {
  // A token is a key of 2 and a value of 1. Writing erases a slot's last column, and adds the value there.
  ExternalMemory layer(3, {.slots = 2, .dim = 3});
  const auto set = [](Linear& linear, const Tensor<float, 2>& weight, const std::vector<float>& bias) {
    linear.weight.assign(weight);
    linear.bias.assign(Tensor<float, 1>(bias));
  };
  const Tensor<float, 2> keys({3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 0}), values({3, 3}, {0, 0, 0, 0, 0, 0, 0, 0, 1});
  layer.initial.assign(keys.slice(0, 0, 2));
  for (Linear* key : {&layer.read_key, &layer.write_key}) set(*key, keys, {0, 0, 0});
  for (Linear* strength : {&layer.read_strength, &layer.write_strength}) set(*strength, zeros<float>({1, 3}), {200});
  set(layer.erase, zeros<float>({3, 3}), {-200, -200, 200});
  for (Linear* value : {&layer.add, &layer.output}) set(*value, values, {0, 0, 0});

  Tensor<float, 4> memory = layer.make_memory();
  const Tensor<float, 3> both({1, 2, 3}, {1, 0, 0.25F, 0, 1, 0.5F}), again({1, 1, 3}, {1, 0, -0.75F});
  layer.write(both.view(), memory);
  layer.write(again.view(), memory);
  EXPECT_TRUE(is_close(layer.read(both.view(), memory), Tensor<float, 3>({1, 2, 3}, {0, 0, -0.75F, 0, 0, 0.5F})));
  EXPECT_TRUE(
      is_refused([&] { layer.read(both.view(), layer.make_memory(2)); }, {"ExternalMemory::read", "[2, 1, 2, 3]"}));
}

TEST(ExternalMemory, MakesNoMemoryOfTheWrongShape) {
  ExternalMemory layer(3, {.slots = 2, .dim = 3});
  EXPECT_TRUE(is_refused([&] { layer.make_memory(-1); }, {"make_memory", "batch is -1"}));
  layer.initial = Parameter::matrix(1, 3, 1, 0);  // which would make equal slots, and those stay equal
  EXPECT_TRUE(is_refused([&] { layer.make_memory(); }, {"make_memory", "initial is [1, 3]", "[2, 3]"}));
}

UniversalTransformer small_universal(BlockKind kind, Index max_steps) {
  const BlockConfig layer{.attention = {.heads = 2}, .feed_forward = {.hidden = 16}};
  auto model = with_random_vectors(UniversalTransformer(memory_width, {kind, layer, max_steps}, 1));
  // The first step's logit follows a token's first number, so some tokens halt at once and others cannot.
  model.halting.weight.view<float>()(0, 0) = 4;
  return model;
}

TEST(UniversalTransformer, MatchesItsTwinWhereTokensHaltAtDifferentSteps) {
  const auto x = randn<double>({1, 20, memory_width}, 2), source = randn<double>({1, 5, memory_width}, 3);
  const Eigen::MatrixXd source_matrix = to_matrix(source[0]);
  for (const BlockKind kind : {BlockKind::encoder, BlockKind::decoder}) {
    const UniversalTransformer model = small_universal(kind, 5);
    const bool decodes = kind == BlockKind::decoder;
    const auto expected = reference::forward(model, to_matrix(x[0]), {}, decodes ? &source_matrix : nullptr);
    const auto result = model(x, {}, {.source = decodes ? Source(source) : Source()});
    EXPECT_TRUE(is_close(result.output[0], expected.output, through_layers<double>));
    EXPECT_TRUE(is_close(result.steps, expected.steps, exact));
    EXPECT_TRUE(is_close(result.remainders, expected.remainders, through_layers<double>));
    EXPECT_LT(result.steps.array().minCoeff(), result.steps.array().maxCoeff());
  }
}

TEST(UniversalTransformer, CountsStepsAndRemainders) {
  UniversalTransformer model = small_universal(BlockKind::encoder, 5);
  model.halting.weight.allocate<float>().fill(0);
  const auto x = randn<float>({1, 3, memory_width}, 2);
  const auto cost_at = [&](double probability) {
    model.halting.bias.allocate<double>().fill(std::log(probability / (1 - probability)));
    return model(x).ponder_cost();
  };
  EXPECT_NEAR(cost_at(0.3), 4 + 0.1, 1e-6);
  EXPECT_NEAR(cost_at(0.995), 1 + 1, 1e-6);
  EXPECT_EQ(cost_at(0.1), 5);  // it never halts
}

TEST(UniversalTransformer, PaddingTakesNoStepsAndChangesNothing) {
  const UniversalTransformer model = small_universal(BlockKind::encoder, 6);
  const auto x = randn<float>({1, 9, memory_width}, 2);
  const auto alone = reference::forward(model, to_matrix(x[0].slice(0, 2, 7).cast<double>()));
  for (const Options& options :
       {Options{.key_lengths = {7}, .key_starts = {2}}, Options{.key_lengths = {0, 2, 5}, .packed = true}}) {
    const auto result = model(x, options);
    EXPECT_TRUE(is_close(result.output[0].slice(0, 2, 7), alone.output, through_layers<float>));
    EXPECT_TRUE(is_close(result.output[0].slice(0, 7, 9), zeros<float>({2, memory_width}), exact));
    if (!options.packed) {
      EXPECT_NEAR(result.ponder_cost(), alone.ponder_cost(), 1e-5);
    }
  }
  EXPECT_EQ(model(x, {.key_lengths = {0}}).ponder_cost(), 0);
  EXPECT_TRUE(is_refused([&] { model(x, {.key_starts = {-1}}); }, {"UniversalTransformer", "key_starts[0] is -1"}));
  EXPECT_TRUE(is_refused([] { UniversalTransformer(4, {.threshold = 1}); }, {"threshold is 1"}));
}

TEST(MemoryLayers, TakeNoTokensAndNoSequences) {
  const CompressiveTransformer compressive(memory_width, {small_xl(0), 2, 2});
  const ExternalMemory external(memory_width);
  for (const Shape<3>& shape : {Shape<3>{2, 0, memory_width}, Shape<3>{0, 5, memory_width}}) {
    const Tensor<float, 3> x(shape);
    SegmentMemory<float> memory;
    Tensor<float, 4> slots = external.make_memory(shape[0]);
    for (int segment = 0; segment < 2; ++segment) EXPECT_EQ(compressive(x.view(), memory).shape(), shape);
    EXPECT_EQ(external(x.view(), slots).shape(), shape);
    EXPECT_TRUE(same_bits(slots, external.make_memory(shape[0])));
    EXPECT_EQ(small_universal(BlockKind::encoder, 2)(x).output.shape(), shape);
  }
}

/// Every weight of a seeded model, copied by name into one that has only shapes.
template <class Model, class Config>
std::pair<Model, Model> seeded_and_loaded(const Config& config, const std::string& one_name) {
  std::pair both{with_random_vectors(Model(memory_width, config, 1)), Model(memory_width, config, uninitialized)};
  std::map<std::string, Tensor<float, 2>> saved;
  for_each_parameter(both.first, [&](const std::string& name, const Parameter& p) { saved[name] = p.values(); });
  for_each_parameter(both.second, [&](const std::string& name, Parameter& p) { p.assign(saved.at(name)); });
  EXPECT_TRUE(saved.contains(one_name));
  return both;
}

TEST(MemoryLayers, LoadedCopiesGiveTheSameBitsOnAnyThreads) {
  const auto tokens = randn<float>({2, 300, memory_width}, 2);
  const View<const float, 3> x = tokens;
  BackwardsExecutor host(3);
  const Threading one{.threads = 1}, three{.executor = &host};
  const auto second_segment = [&](const auto& model, auto memory, const Threading& threading) {
    model(x, memory, threading);
    return model(x, memory, threading);
  };

  const auto compressive =
      seeded_and_loaded<CompressiveTransformer>(CompressiveConfig{small_xl(8)}, "layers.1.attention.content_bias");
  EXPECT_TRUE(same_bits(second_segment(compressive.first, SegmentMemory<float>(), one),
                        second_segment(compressive.second, SegmentMemory<float>(), three)));
  const auto external = seeded_and_loaded<ExternalMemory>(ExternalMemoryConfig{}, "initial");
  EXPECT_TRUE(same_bits(second_segment(external.first, external.first.make_memory(2), one),
                        second_segment(external.second, external.second.make_memory(2), three)));
  const auto universal = seeded_and_loaded<UniversalTransformer>(UniversalConfig{}, "halting.bias");
  EXPECT_TRUE(
      same_bits(universal.first(tokens, {.threads = 1}).output, universal.second(tokens, {.executor = &host}).output));
  EXPECT_GT(host.calls, 0);
}

constexpr Tolerance captured_weight{0, 16 * epsilon<float>};

/// The first layer's weights after each segment, over whatever the memory then held, against the four terms.
template <class Model>
void expect_segments_captured(const Model& model, const TransformerXL& inner) {
  const auto x = randn<double>({2, 24, memory_width}, 2);
  SegmentMemory<double> memory, unobserved;
  Capture capture;
  for (const auto& [first, end] : {std::pair<Index, Index>{0, 1}, {1, 6}, {6, 6}, {6, 20}, {20, 24}}) {
    const View<const double, 3> part = x.slice(1, first, end);
    const auto past = first == 0 ? zeros<double>({2, 0, memory_width}) : memory.layers[0];
    EXPECT_TRUE(same_bits(model(part, memory, {}, &capture), model(part, unobserved)));
    ASSERT_EQ(capture.layers(1).size(), 2);
    const LayerWeights& found = capture.at(0, AttentionKind::self, 1);
    EXPECT_EQ(found.rows(), detail::indices_in({past.shape(1), past.shape(1) + end - first}));
    for (Index head = 0; head < 2; ++head) {
      const Eigen::MatrixXd expected =
          reference::formula::relative_weights(inner.layers[0].attention, to_matrix(part[1]), to_matrix(past[1]), head);
      EXPECT_TRUE(is_close(found.weights()[head], expected, captured_weight)) << first;
    }
  }
}

TEST(TransformerXL, ShowsAnObserverTheLastSegmentsWeights) {
  const auto model = with_random_vectors(TransformerXL(memory_width, small_xl(4), 1));
  expect_segments_captured(model, model);
}

TEST(CompressiveTransformer, ShowsAnObserverTheLastSegmentsWeights) {
  const auto model = with_random_vectors(CompressiveTransformer(memory_width, {small_xl(4), 3, 2}, 1));
  expect_segments_captured(model, model.transformer);
}

TEST(ExternalMemory, ShowsAnObserverItsReadsAndItsWrites) {
  const auto layer = with_random_vectors(ExternalMemory(memory_width, {.slots = 7, .heads = 2, .dim = 5}, 1));
  const auto x = randn<double>({2, 300, memory_width}, 2);
  const View<const double, 3> all = x.view();
  Tensor<double, 4> memory = layer.make_memory<double>(2), unobserved = memory;
  const Eigen::MatrixXd tokens = to_matrix(x[1]), bank = to_matrix(memory[1][1]);
  Capture capture;
  EXPECT_TRUE(same_bits(layer(all, memory, {}, &capture), layer(all, unobserved)));
  EXPECT_TRUE(same_bits(memory, unobserved));
  using reference::formula::content_weights;
  EXPECT_TRUE(is_close(capture.at(0, AttentionKind::cross, 1).weights()[1],
                       content_weights(layer.read_key, layer.read_strength, tokens, bank, 1), captured_weight));
  EXPECT_TRUE(is_close(capture.at(1, AttentionKind::cross, 1).weights()[1],
                       content_weights(layer.write_key, layer.write_strength, tokens, bank, 1), captured_weight));
}

TEST(UniversalTransformer, ShowsAnObserverEachStepAsALayer) {
  UniversalTransformer model(memory_width, {.layer = {.attention = {.heads = 2}}, .max_steps = 3}, 1);
  model.halting.bias = Parameter::vector(1, -30, 0);  // so none halts
  const auto x = randn<double>({1, 5, memory_width}, 2);
  Capture capture;
  EXPECT_TRUE(same_bits(model(x.view(), {}, {.observer = &capture}).output, model(x.view()).output));
  ASSERT_EQ(capture.layers().size(), 3);

  const Eigen::MatrixXd sinusoids = to_matrix(sinusoidal_encoding<double>(5, memory_width));
  Eigen::MatrixXd state = to_matrix(x[0]);
  for (Index step = 0; step < 3; ++step) {
    Capture by_hand;
    state += sinusoids + sinusoids.row(step).replicate(5, 1);
    state = model.layer(state, {}, {.observer = &by_hand});
    EXPECT_TRUE(is_close(capture.at(step).weights(), by_hand.at(0).weights(), captured_weight)) << step;
  }

  model.halting.bias = Parameter::vector(1, 30, 0);
  model(x.view(), {}, {.observer = &capture});
  EXPECT_EQ(capture.layers().size(), 1) << "the longer call's later steps are gone";
}

}  // namespace
}  // namespace attile::test
