// tests/attention/captured_test.cpp has every option, and tests/models/attentions_test.cpp has Transformers' weights.
#include "attile/inspect/capture.hpp"

#include <gmock/gmock.h>

#include "attile/layers/backward/transformer.hpp"
#include "attile/tensor/random.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

using testing::ElementsAre;
using Rows = View<const float, 3>;

/// With grouped heads, RoPE and ALiBi.
Transformer small_transformer() {
  const AttentionConfig attention{.heads = 4, .kv_heads = 2, .rope = RopeOptions{}, .alibi = true};
  return Transformer({.width = 32, .encoder_layers = 2, .decoder_layers = 2, .layer = {attention}}, 1);
}

void expect_same_weights(const Capture& actual, Index sequence, const Capture& alone,
                         Tolerance allowed = tolerance<float>(1, 64)) {
  ASSERT_EQ(actual.layers(sequence).size(), alone.layers().size());
  ASSERT_FALSE(alone.layers().empty());
  for (const LayerWeights* layer : alone.layers()) {
    const LayerWeights& found = actual.at(layer->layer(), layer->kind(), sequence);
    EXPECT_EQ(found.rows(), layer->rows());
    EXPECT_TRUE(is_close(found.weights(), layer->weights(), allowed)) << name_of(layer->kind()) << layer->layer();
  }
}

TEST(Capture, ChangesNoBitAndSeesEveryKind) {
  const Transformer model = small_transformer();
  const auto source = randn<float>({1, 60, 32}, 1), target = randn<float>({1, 7, 32}, 2);
  Capture capture;
  EXPECT_TRUE(same_bits(model(Rows(source), Rows(target), {}, {}, &capture), model(Rows(source), Rows(target))));
  EXPECT_EQ(capture.layers().size(), 6);
  EXPECT_THAT(capture.at(1).weights().shape(), ElementsAre(4, 60, 60));
  EXPECT_THAT(capture.at(1, AttentionKind::decoder).weights().shape(), ElementsAre(4, 7, 7));
  EXPECT_THAT(capture.at(1, AttentionKind::cross).weights().shape(), ElementsAre(4, 7, 60));
  EXPECT_TRUE(capture.at(0, AttentionKind::decoder).is_causal());
  EXPECT_FALSE(capture.at(0, AttentionKind::cross).is_causal());

  model(source.slice(1, 0, 5), Rows(target), {}, {}, &capture);
  EXPECT_THAT(capture.at(1).weights().shape(), ElementsAre(4, 5, 5)) << "a new call replaces the last";
}

TEST(Capture, KeepsOnlyWhatIsChosen) {
  const Transformer model = small_transformer();
  const auto source = randn<float>({2, 60, 32}, 1), target = randn<float>({2, 7, 32}, 2);
  Capture all, some({.kinds = {AttentionKind::self},
                     .layers = {1},
                     .heads = {3, 1, 3},
                     .rows = {-1, 5, 4, 1000},
                     .sequences = {1}});
  for (Capture* capture : {&all, &some}) model(Rows(source), Rows(target), {}, {}, capture);
  EXPECT_TRUE(some.layers(0).empty());
  ASSERT_EQ(some.layers(1).size(), 1);
  const LayerWeights& kept = some.at(1, AttentionKind::self, 1);
  EXPECT_THAT(kept.heads(), ElementsAre(1, 3));
  EXPECT_THAT(kept.rows(), ElementsAre(4, 5, 59));
  const Rows expected = all.at(1, AttentionKind::self, 1).weights().slice(0, 1, 4, 2);
  EXPECT_TRUE(is_close(kept.weights().slice(1, 0, 2), expected.slice(1, 4, 6)));
  EXPECT_TRUE(is_close(kept.weights().select(1, 2), expected.select(1, 59)));
}

TEST(Capture, MemoryFollowsTheChosenRows) {
  const Index tokens = 1 << 17;
  const auto x = randn<float>({tokens, 4}, 1);
  const Options options{.causal = true, .threads = 1};
  Capture capture({.rows = {-1}});
  EXPECT_LT(bytes_allocated_by([&] { capture.observe({.q = x.view(), .k = x.view(), .options = &options}); }),
            8 * tokens * sizeof(float));
  EXPECT_NEAR(capture.at(0).weights().array().sum(), 1, 1e-4);
}

TEST(Capture, ASequenceIsTheSameAlonePaddedAndPacked) {
  const Transformer model = small_transformer();
  const auto source = randn<float>({2, 9, 32}, 1), target = randn<float>({2, 6, 32}, 2);
  const auto alone = [&](Index source_from, Index source_to, Index target_from, Index target_to) {
    Capture capture;
    model(source.slice(0, 1, 2).slice(1, source_from, source_to),
          target.slice(0, 1, 2).slice(1, target_from, target_to), {}, {}, &capture);
    return capture;
  };
  Capture right, left, packed;
  model(Rows(source), Rows(target), {.key_lengths = {9, 5}}, {.key_lengths = {6, 4}}, &right);
  expect_same_weights(right, 1, alone(0, 5, 0, 4));
  model(Rows(source), Rows(target), {.key_starts = {0, 3}}, {.key_starts = {1, 2}}, &left);
  expect_same_weights(left, 1, alone(3, 9, 2, 6));
  model(source.reshape({1, 18, 32}), target.reshape({1, 12, 32}), {.key_lengths = {11, 5}, .packed = true},
        {.key_lengths = {7, 4}, .packed = true}, &packed);
  expect_same_weights(packed, 1, alone(2, 7, 1, 5));
}

TEST(Capture, FollowsACacheOfEachStorageThroughStepsAndATruncate) {
  const Decoder decoder = small_transformer().decoder;
  const auto source = randn<float>({2, 9, 32}, 1), x = randn<float>({2, 40, 32}, 2);
  const Options sliding{.window = Window::last(9).keeping_first(2)};
  Capture whole;
  const Rows second_source = source.slice(0, 1, 2);
  decoder(x.slice(0, 1, 2), sliding, {.source = second_source, .observer = &whole});

  for (const auto& [storage, error] : {std::pair{Storage::float32, 1e-5},
                                       {Storage::float16, 2e-3},
                                       {Storage::bfloat16, 2e-2},
                                       {Storage::int8, 2e-2}}) {
    StackCache cache =
        decoder.make_cache({.storage = storage, .window = sliding.window, .rollback_tokens = 8, .page_tokens = 4});
    cache.add_sequence();
    Capture steps;
    const Context context{.cache = cache,
                          .sequences = {cache.add_sequence(), cache.add_sequence()},
                          .source = source,
                          .observer = &steps};
    decoder(x.slice(1, 0, 20), {.query_lengths = {3, 20}}, context);
    decoder(x.slice(1, 30, 35), {}, context);
    cache.truncate(context.sequences[1], 20);
    for (Index token = 20; token < 40; ++token) decoder(x.slice(1, token, token + 1), {}, context);
    expect_same_weights(steps, 2, whole, {0, error});
  }
}

TEST(Capture, ForgetsTheKeysThatATruncateTookAway) {
  const Decoder decoder = small_transformer().decoder;
  const auto source = randn<float>({1, 9, 32}, 1), x = randn<float>({1, 12, 32}, 2);
  StackCache cache = decoder.make_cache();
  Capture steps, whole;
  const Context context{.cache = cache, .sequences = {cache.add_sequence()}, .source = source, .observer = &steps};
  decoder(Rows(x), {}, context);
  cache.truncate(context.sequences[0], 4);
  decoder(x.slice(1, 4, 6), {}, context);
  decoder(x.slice(1, 0, 6), {}, {.source = source, .observer = &whole});
  expect_same_weights(steps, 0, whole);
}

TEST(Capture, NumbersLayersOfOnesOwnAndSeesTraining) {
  const Transformer model = small_transformer();
  const auto source = randn<float>({1, 9, 32}, 1), target = randn<float>({1, 6, 32}, 2);
  Capture whole, by_hand, trained;
  model(Rows(source), Rows(target), {}, {}, &whole);
  Tensor<float, 3> x = source;
  for (const Block& layer : model.encoder.layers) x = layer(Rows(x), {}, {.observer = &by_hand});
  EXPECT_TRUE(same_bits(by_hand.at(1).weights(), whole.at(1).weights()));

  Tape<Transformer> tape;
  tape.forward(model, source, target, {}, {}, {}, &trained);
  expect_same_weights(trained, 0, whole);
}

TEST(Capture, RefusesWhatItCannotGive) {
  const Decoder decoder = small_transformer().decoder;
  const auto x = randn<float>({1, 3, 32}, 1);
  StackCache cache = decoder.make_cache();
  Capture capture({.heads = {4}});
  const Context context{.cache = cache, .sequences = {cache.add_sequence()}, .source = x, .observer = &capture};
  EXPECT_TRUE(is_refused([&] { decoder(Rows(x), {}, context); }, {"Capture", "head 4", "4 heads"}));
  EXPECT_EQ(cache.length(context.sequences[0]), 0);
  EXPECT_TRUE(is_refused([&] { capture.at(2, AttentionKind::cross); }, {"layer 2's cross"}));
  EXPECT_TRUE(is_refused([&] { Capture({.layers = {-1}}); }, {"layers has -1"}));
  EXPECT_TRUE(is_refused([&] { capture.observe({}); }, {"needs q, k and options"}));
}

}  // namespace
}  // namespace attile::test
