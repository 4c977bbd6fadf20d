// The layers with attention: alone, in stacks, packed, cached and cut short.
#include "attile/tensor/copy.hpp"
#include "formula.hpp"
#include "support/allocations.hpp"

namespace attile::test {
namespace {

using Floats = Tensor<float, 2>;
constexpr Index width = 24;

/// Small stacks in the manner of BERT, Llama, T5 and BLOOM.
std::vector<StackConfig> styles(bool causal) {
  const NormConfig rms{NormKind::rms};
  return {
      {2, {.attention = {.heads = 3, .causal = causal}, .feed_forward = {.activation = Activation::gelu}}},
      {2,
       {{.heads = 6,
         .kv_heads = 2,
         .bias = false,
         .causal = causal,
         .window = causal ? Window::last(9) : Window{},
         .rope = RopeOptions{.base = 50}},
        {40, Activation::silu, true, false},
        rms,
        true}},
      {2, {{.heads = 2, .head_dim = 7, .scale = 1, .causal = causal}, {}, rms, true}, true, PositionBiasConfig{8, 12}},
      {2, {.attention = {.heads = 4, .causal = causal, .alibi = true}, .norm_first = true}, false}};
}

Stack make(BlockKind kind, const StackConfig& config) { return with_random_vectors(Stack(kind, width, config, 1)); }

/// Errors add up over a stack's dozen or more steps.
testing::AssertionResult is_near(const Numbers& actual, const Numbers& expected) {
  return is_close(actual, expected, tolerance<float>(largest(expected), 32));
}

TEST(MultiHeadAttention, SelfMaskedAndCross) {
  const auto x = randn<float>({30, width}, 1), source = randn<float>({7, 10}, 2);
  const auto self = with_random_vectors(MultiHeadAttention(width, {.heads = 4, .kv_heads = 2, .head_dim = 5}));
  const auto cross = with_random_vectors(MultiHeadAttention(width, {.heads = 2, .source_width = 10}));
  const Options options{.causal = true, .bias = randn<float>({1, 4, 30, 30}, 3), .softcap = 2},
      hiding{.key_lengths = {5}};
  for_each_backend([&] {
    EXPECT_TRUE(is_close(self(x), formula(self, x.cast<double>())));
    EXPECT_TRUE(is_close(self(x, options), formula(self, x.cast<double>(), options)));
    const Floats crossed = cross(x, hiding, {.source = source});
    EXPECT_TRUE(is_close(crossed, formula(cross, x.cast<double>(), hiding, source.cast<double>())));
    const auto projected = cross.project_source(source);
    EXPECT_TRUE(same_bits(cross(x, hiding, {.source = projected}), crossed));
  });
  EXPECT_EQ(MultiHeadAttention(512, {}, uninitialized).config().heads, 8);
  EXPECT_EQ(self(Floats({0, width})).shape(0), 0);

  EXPECT_TRUE(is_refused([] { MultiHeadAttention(10, {.heads = 3}); }, {"width 10", "3 heads"}));
  EXPECT_TRUE(is_refused([] { MultiHeadAttention(12, {.heads = 6, .kv_heads = 4}); }, {"6 heads", "4 kv_heads"}));
  EXPECT_TRUE(is_refused([&] { cross(x, {}, {.source = x}); }, {"source is [1, 30, 24]", "10"}));
  EXPECT_TRUE(is_refused([&] { self(x, {.key_lengths = {20, 11}, .packed = true}); }, {"length 11", "10 tokens"}));
  EXPECT_TRUE(is_refused([&] { self(x, {.key_lengths = {3}, .query_lengths = {4}}); }, {"must be equal"}));
}

TEST(Stack, MatchesItsFormulaInFloatAndDouble) {
  const auto x = randn<float>({27, width}, 1), source = randn<float>({5, width}, 2);
  const Doubles wide_x = x.cast<double>(), wide_source = source.cast<double>();
  for (const StackConfig& config : styles(false)) {
    Stack encoder = make(BlockKind::encoder, config);
    const Stack decoder = make(BlockKind::decoder, config);
    const Doubles encoded = formula(encoder, wide_x), decoded = formula(decoder, wide_x, {}, wide_source);
    for_each_backend([&] {
      EXPECT_TRUE(is_near(encoder(x), encoded));
      EXPECT_TRUE(is_near(decoder(x, {}, {.source = source}), decoded));
      EXPECT_TRUE(
          is_close(decoder(wide_x, {}, {.source = wide_source}), decoded, tolerance<double>(largest(decoded), 64)));
    });
    Eigen::MatrixXf in_place = x.matrix();
    encoder.forward_into(in_place, in_place);
    EXPECT_TRUE(is_near(in_place, encoded));
    convert_parameters(encoder, Precision::bfloat16);
    EXPECT_TRUE(is_close(encoder(x.cast<bf16>()), encoded, {0, 8 * epsilon<bf16> * largest(encoded)}));
  }
}

TEST(Stack, PackedAndPaddedSequencesAreAsIfAlone) {
  const auto x = randn<float>({2, 16, width}, 1), source = randn<float>({2, 4, width}, 2);
  for (const StackConfig& config : styles(false)) {
    for (const BlockKind kind : {BlockKind::encoder, BlockKind::decoder}) {
      const Stack stack = make(kind, config);
      const auto with = [&](const auto& memory, const Options& cross = {}) {
        return kind == BlockKind::decoder ? Context{.source = memory, .cross = cross} : Context{};
      };
      const auto all = x.reshape({32, width}), sources = source.reshape({8, width});
      const Floats packed =
          stack(all, {.key_lengths = {11, 21}, .packed = true}, with(sources, {.key_lengths = {3, 5}}));
      EXPECT_TRUE(is_near(packed.slice(0, 11, 32), stack(all.slice(0, 11, 32), {}, with(sources.slice(0, 3, 8)))));
      const Floats first = stack(all.slice(0, 0, 11), {}, with(sources.slice(0, 0, 3)));
      EXPECT_TRUE(is_near(packed.slice(0, 0, 11), first));
      for (const Options& lengths : {Options{.key_lengths = {11, 16}}, Options{.query_lengths = {11, 16}}}) {
        const auto padded = stack(x, lengths, with(source, {.key_lengths = {3, 4}}));
        EXPECT_TRUE(is_near(padded[0].slice(0, 0, 11), first));
      }
      const auto left = stack(x, {.key_starts = {0, 5}}, with(source));
      EXPECT_TRUE(is_near(left[1].slice(0, 5, 16), stack(x[1].slice(0, 5, 16), {}, with(source[1]))));
    }
  }
}

TEST(Stack, CachedDecodingEqualsTheWholePass) {
  const auto x = randn<float>({2, 40, width}, 1), source = randn<float>({2, 6, width}, 2);
  for (const StackConfig& config : styles(true)) {
    const Stack stack = make(BlockKind::decoder, config);
    for_each_backend([&] {
      const auto whole = stack(x, {}, {.source = source});
      const auto projected = stack.project_source(source);
      StackCache cache = stack.make_cache({.page_tokens = 4});
      const Context context{cache, {cache.add_sequence(), cache.add_sequence()}, projected};
      // The second sequence's prompt is 3 tokens shorter, and it stays that far behind.
      const auto prompt = stack(x.slice(1, 0, 25), {.query_lengths = {25, 22}}, context);
      EXPECT_TRUE(is_near(prompt.slice(1, 0, 22), whole.slice(1, 0, 22)));
      for (const Index count : {1, 1, 6, 1}) {
        const auto next = [&](const Tensor<float, 3>& all) {
          Tensor<float, 3> part({2, count, width});
          for (const Index i : {0, 1}) {
            const Index done = cache.length(context.sequences.data()[i]);
            copy(part[i], all[i].slice(0, done, done + count));
          }
          return part;
        };
        const auto expected = next(whole);
        EXPECT_TRUE(is_near(stack(next(x), {}, context), expected));
      }
    });
  }
}

TEST(Stack, AnErrorLeavesTheCacheAndTheOutputAlone) {
  const Stack stack = make(BlockKind::decoder, styles(true)[0]);
  const auto x = randn<float>({3, width}, 1), narrow = randn<float>({3, 5}, 2);
  StackCache cache = stack.make_cache();
  const SequenceId id = cache.add_sequence();
  stack(x, {}, {cache, {id}, x});
  Floats out = x;
  const auto run = [&](const Options& options, const Context& context) {
    stack.forward_into(out, x, options, context);
  };
  EXPECT_TRUE(is_refused([&] { run({}, {cache, {id}, narrow}); }, {"source"}));
  EXPECT_TRUE(is_refused([&] { run({.temperature = -1}, {cache, {id}, x}); }, {"temperature"}));
  EXPECT_TRUE(is_refused([&] { run({}, {cache, {id}}); }, {"needs Context::source"}));
  EXPECT_TRUE(is_refused([&] { run({}, {cache, {}, x}); }, {"0 entries for 1 sequences"}));
  EXPECT_TRUE(is_refused([&] { run({}, {cache.layers[0], {id}, x}); }, {"1 layers", "needs 2"}));
  EXPECT_TRUE(is_refused([&] { run({.key_lengths = {3}}, {cache, {id}, x}); }, {"query_lengths"}));
  const Options packed{.key_lengths = {1, 2}, .packed = true};
  EXPECT_TRUE(is_refused([&] { run({}, {cache, {id}, x, packed}); }, {"x must be packed too"}));
  for (const KVCache& layer : cache.layers) EXPECT_EQ(layer.length(id), 3);
  cache.layers[1].truncate(id, 2);
  EXPECT_TRUE(is_refused([&] { run({}, {cache, {id}, x}); }, {"out of step", "3 tokens in one and 2"}));
  EXPECT_TRUE(same_bits(out, x));
}

TEST(StackCache, AFailureLeavesEveryLayerAsItWas) {
  Stack stack = make(BlockKind::encoder, styles(true)[0]);
  stack.layers[1] = make(BlockKind::encoder, styles(true)[1]).layers[1];  // only the later layer slides, as in Qwen2
  const auto x = randn<float>({20, width}, 1);
  StackCache cache = stack.make_cache({.page_tokens = 4});
  const SequenceId id = cache.add_sequence();
  for (int i = 0; i < 2; ++i) stack(x, {}, {cache, {id}});
  EXPECT_TRUE(is_refused([&] { cache.truncate(id, 5); }, {"slid out"}));
  for (const KVCache& layer : cache.layers) EXPECT_EQ(layer.length(id), 40);

  for (long allowed = 0; !succeeds_with_allocations(allowed, [&] { cache.fork(id); });) ++allowed;
  EXPECT_EQ(cache.layers[0].sequences().size(), 2U);
  EXPECT_EQ(cache.layers[0].sequences(), cache.layers[1].sequences());

  const auto give_up = [](Index /*layers*/) -> double { throw std::runtime_error("the caller's own"); };
  Floats out = x;
  EXPECT_THROW(stack.forward_until(out, x, give_up, 0.5, {}, {cache, {id}}), std::runtime_error);
  for (const KVCache& layer : cache.layers) EXPECT_EQ(layer.length(id), 40);

  StackCache small = stack.make_cache();
  small.layers[1] =
      stack.layers[1].attention.make_cache({.page_tokens = 4, .memory_limit = cache.layers[1].page_bytes()});
  const SequenceId other = small.add_sequence();
  EXPECT_THROW(stack(x, {}, {small, {other}}), CacheFull);
  EXPECT_EQ(small.bytes_in_use(), 0);
}

TEST(Stack, ExitsEarlyAndKeepsTheCacheInStep) {
  StackConfig config = styles(true)[1];
  config.layers = 4;
  const Stack stack = make(BlockKind::encoder, config);
  Stack shorter = stack;
  shorter.layers.resize(2);
  const auto x = randn<float>({5, width}, 1);
  Floats out({5, width});
  const auto confidence = [](Index layers) { return double(layers) / 4; };
  EXPECT_EQ(stack.forward_until(out, x, confidence, 2), 4);
  EXPECT_TRUE(same_bits(out, stack(x)));

  StackCache cache = stack.make_cache(), whole = stack.make_cache();
  const SequenceId id = cache.add_sequence();
  EXPECT_EQ(stack.forward_until(out, x, confidence, 0.5, {}, {cache, {id}}), 2);
  EXPECT_TRUE(is_near(out, shorter(x)));
  stack(x, {}, {whole, {whole.add_sequence()}});
  EXPECT_TRUE(same_bits(cache.layers[2].keys(id), whole.layers[2].keys(id)));  // the first skipped layer's are exact
  EXPECT_EQ(cache.layers[3].length(id), 5);
}

TEST(Stack, AWarmCallAllocatesNothing) {
  const auto x = randn<float>({30, width}, 1);
  Floats out = x;
  for (const StackConfig& config : styles(true)) {
    const Stack stack = make(BlockKind::decoder, config);
    const auto projected = stack.project_source(x);
    StackCache cache = stack.make_cache();
    const SequenceId id = cache.add_sequence();
    const Options packed{.key_lengths = {10, 20}, .packed = true};
    const Context fresh{.source = x, .cross = packed}, cached{cache, {id}, projected};
    const auto calls = [&] {
      stack.forward_into(out, x, packed, fresh);
      stack.forward_into(out, x, {}, cached);
      stack.forward_into(out.slice(0, 0, 1), x.slice(0, 0, 1), {}, cached);
      cache.truncate(id, 0);
    };
    EXPECT_GT(bytes_allocated_by(calls), 0U);
    EXPECT_EQ(bytes_allocated_by(calls), 0U);
  }
}

TEST(Transformer, GoesFromIdsToLogits) {
  const Transformer model = with_random_vectors(Transformer({width, 2, 1, {.attention = {.heads = 2}}, {}, 11}));
  const Tensor<Index, 1> source({4}, {3, 10, 0, 7}), target({3}, {1, 5, 5});
  const Doubles rows = model.embedding->weight.values<double>();
  const auto embedded = [&](const Tensor<Index, 1>& ids) {
    Doubles x = sinusoidal_encoding<double>(ids.size(), width);
    detail::for_each_index(x.shape(), [&](const Shape<2>& at) { x(at) += std::sqrt(width) * rows(ids(at[0]), at[1]); });
    return x;
  };
  Linear head(width, 11, {.bias = false});
  head.weight = model.embedding->weight;
  const Doubles expected = formula(head, formula(model, embedded(source), embedded(target)));
  EXPECT_TRUE(is_near(model.logits(source, target), expected));
  const Tensor<Index, 1> padded({6}, {3, 10, 0, 7, 9, 9});
  EXPECT_TRUE(is_near(model.logits(padded, target, {.key_lengths = {4}}), expected));

  const Floats from = model.embed(source), to = model.embed(target);
  Floats out = model(from, to);
  EXPECT_EQ(bytes_allocated_by([&] { model.forward_into(out, from, to); }), 0U);
}

}  // namespace
}  // namespace attile::test
