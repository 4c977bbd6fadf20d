// Tape's promises beside the gradients themselves: padding, dropout, memory and errors. Also Embedding's gradients.
#include "attile/layers/backward.hpp"
#include "support/allocations.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

using Sequences = Tensor<float, 3>;

template <class Layer>
Tensor<float, 1> flat(const Layer& layer) {
  std::vector<float> all;
  for_each_parameter(layer, [&](const std::string& /*name*/, const Parameter& parameter) {
    for (const float value : parameter.values()) all.push_back(value);
  });
  return Tensor<float, 1>(all);
}

Stack decoder(Index layers = 2) {
  const BlockConfig layer{{.heads = 2, .rope = RopeOptions{}}};
  return Stack(BlockKind::decoder, 16, {layers, layer, {}, PositionBiasConfig{}}, 1);
}

TEST(Tape, ABackwardPassUsesUpTheForwardOne) {
  const Linear layer(4, 4);
  Linear gradients = make_gradients(layer);
  const Sequences x = randn<float>({1, 3, 4}, 1);
  Tape<Linear> tape;
  tape.forward(layer, Sequences(tape.forward(layer, x)));
  tape.backward(layer, x, gradients);
  EXPECT_THROW(tape.backward(layer, x, gradients), std::invalid_argument);
}

TEST(Tape, PaddingIsAbsent) {
  const Stack stack = decoder();
  const std::vector<Index> lengths{7, 2, 5}, source_lengths{1, 4, 3};
  Sequences x = randn<float>({3, 7, 16}, 1), source = randn<float>({3, 4, 16}, 2), d_out = randn<float>({3, 7, 16}, 3);
  Sequences packed_x({1, 14, 16}), packed_source({1, 8, 16}), packed_d_out({1, 14, 16});
  Stack one_by_one = make_gradients(stack), padded = one_by_one, packed = one_by_one;
  Tape<Stack> tape;
  const auto real_part = [](Sequences& all, Index i, Index length, Sequences& joined, Index at) {
    const View<float, 2> real = all[i].slice(0, 0, length);
    detail::copy_elements(joined[0].slice(0, at, at + length), real);
    all[i].slice(0, length, all.shape(1)).fill(std::numeric_limits<float>::quiet_NaN());
    return real;
  };
  for (Index i = 0, at = 0, source_at = 0; i < 3; ++i) {
    const Index length = lengths.data()[i], source_length = source_lengths.data()[i];
    tape.forward(stack, real_part(x, i, length, packed_x, at), {}, {},
                 {.source = real_part(source, i, source_length, packed_source, source_at)});
    tape.backward(stack, real_part(d_out, i, length, packed_d_out, at), one_by_one);
    at += length;
    source_at += source_length;
  }
  tape.forward(stack, x, {}, {.key_lengths = lengths}, {.source = source, .cross = {.key_lengths = source_lengths}});
  EXPECT_EQ(largest(tape.backward(stack, d_out, padded)[1].slice(0, 2, 7)), 0);
  EXPECT_TRUE(is_close(flat(padded), flat(one_by_one)));
  tape.forward(stack, packed_x, {}, {.key_lengths = lengths, .packed = true},
               {.source = packed_source, .cross = {.key_lengths = source_lengths}});
  tape.backward(stack, packed_d_out, packed);
  EXPECT_TRUE(is_close(flat(packed), flat(one_by_one)));
}

TEST(Tape, TakesAnyLayoutAndEmptyBatches) {
  const Stack stack = decoder();
  Stack gradients = make_gradients(stack), expected = gradients;
  Tape<Stack> tape;
  const Sequences columns = randn<float>({2, 16, 5}, 1), rows(columns.transpose());
  tape.forward(stack, rows, {}, {}, {.source = rows});
  tape.backward(stack, rows, expected);
  tape.forward(stack, columns.transpose(), {}, {}, {.source = columns.transpose()});
  tape.backward(stack, columns.transpose(), gradients);
  for (const Sequences& empty : {Sequences({0, 5, 16}), Sequences({2, 0, 16})}) {
    tape.forward(stack, empty, {.dropout = 0.5}, {}, {.source = empty});
    EXPECT_EQ(tape.backward(stack, empty, gradients).shape(), empty.shape());
  }
  EXPECT_TRUE(is_close(flat(gradients), flat(expected), exact));
}

TEST(Tape, MixedPrecisionMultipliesByRoundedWeights) {
  const Linear master(40, 24, {}, 1);
  Linear rounded = master;
  convert_parameters(rounded, Precision::bfloat16);
  const Tensor<bf16, 3> x = randn<bf16>({3, 11, 40}, 2);
  Tape<Linear, bf16> tape;
  EXPECT_TRUE(same_bits(tape.forward(master, x), rounded(x)));
}

TEST(Tape, EachPlaceHasItsOwnDraws) {
  // With branches that give 1 whatever they read, the output counts which of the 4 survived, in binary.
  Stack stack(BlockKind::encoder, 16, {2, {.norm_first = true}, false}, 1);
  float worth = 0.5F;
  for (Block& layer : stack.layers) {
    for (Linear* last : {&layer.attention.output, &layer.feed_forward.down}) {
      last->weight.view<float>().fill(0);
      last->bias.view<float>().fill(std::exchange(worth, 2 * worth));
    }
  }
  Tape<Stack> tape;
  const Sequences x({10, 100, 16}), first(tape.forward(stack, x, {.dropout = 0.5, .seed = 1}));
  std::array<int, 16> counts{};
  for (const float value : first) ++counts.at(static_cast<std::size_t>(value));
  for (const int count : counts) EXPECT_NEAR(count, 1000, 150);
  EXPECT_TRUE(same_bits(tape.forward(stack, x, {.dropout = 0.5, .seed = 1}), first));
  EXPECT_FALSE(same_bits(tape.forward(stack, x, {.dropout = 0.5, .seed = 2}), first));
}

TEST(Tape, DropsEmbeddingsAndAttentionWeights) {
  const Transformer model({16, 1, 1, {}, {}, 9});
  Transformer gradients = make_gradients(model);
  const Tensor<Index, 2> ids({20, 10});
  Tape<Transformer> tape;
  const Sequences plain(tape.forward(model, ids, ids));
  EXPECT_FALSE(is_close(tape.forward(model, ids, ids, {.attention_dropout = 0.5}), plain));
  tape.forward(model, ids, ids, {.dropout = 0.25});
  tape.backward(model, plain, gradients);
  for (const Sequences& d_x : {Sequences(tape.d_source()), Sequences(tape.d_target())}) {
    EXPECT_NEAR(double(std::count(d_x.begin(), d_x.end(), 0.0F)), 800, 120);
  }
}

TEST(DropoutInto, FollowsItsScalarRule) {
  const Sequences wide = randn<float>({3, 90, 37}, 1);
  const View<const float, 3> x = wide.slice(1, 0, 85);
  const Dropout dropout{0.75, 5};
  Sequences out(x.shape()), expected(x.shape());
  detail::for_each_index(x.shape(), [&](const Shape<3>& at) {
    expected(at) = dropout.keeps(0, 0, at[0] * 85 + at[1], at[2]) ? 4 * x(at) : 0;
  });
  for_each_backend([&] {
    dropout_into(out, x, dropout);
    EXPECT_TRUE(same_bits(out, expected));
  });
  EXPECT_TRUE(is_refused([&] { dropout_into(out, x, {1}); }, {"dropout_into", "probability is 1"}));
}

TEST(Tape, CheckpointsKeepOneArrayForEachFurtherLayer) {
  const Sequences x = randn<float>({2, 9, 16}, 1);
  const auto arrays = [&](Index layers, bool checkpoint) {
    const Stack stack(BlockKind::encoder, 16, {layers}, 1);
    Stack gradients = make_gradients(stack);
    Tape<Stack> tape;
    tape.forward(stack, x, {.checkpoint = checkpoint});
    tape.backward(stack, x, gradients);
    return tape.bytes() / (x.size() * Index{sizeof(float)});
  };
  EXPECT_EQ(arrays(6, false) - arrays(1, false), 5 * 12);
  EXPECT_EQ(arrays(6, true) - arrays(1, false), 5);
}

TEST(Tape, AWarmStepAllocatesNothing) {
  Transformer model({32, 2, 2, {{.heads = 2, .rope = RopeOptions{}, .alibi = true}}, {}, 9});
  model.encoder.relative_bias = PositionBias(2, true);
  Transformer gradients = make_gradients(model);
  const Tensor<Index, 2> ids({8, 30});
  const Options options{.key_lengths = {30, 4, 9, 30, 1, 2, 3, 20}};
  const auto check = [&](auto&& tape, bool checkpoint) {
    const auto step = [&] {
      zero_gradients(gradients);
      tape.backward(model, tape.forward(model, ids, ids, {.dropout = 0.1, .checkpoint = checkpoint}, options, options),
                    gradients);
    };
    step();
    EXPECT_EQ(bytes_allocated_by(step), 0U);
  };
  check(Tape<Transformer>(), false);
  check(Tape<Transformer, bf16>(), true);
}

TEST(Tape, RefusesWhatItCannotTrain) {
  Stack stack = decoder();
  const Sequences x({2, 5, 16}), narrow({2, 5, 15}), fewer({1, 5, 16});
  const Context context{.source = x};
  Tape<Stack> tape;
  const auto refuses = [&](const Sequences& input, const Pass& pass, const Options& options, const Context& given,
                           std::string_view words) {
    EXPECT_TRUE(is_refused([&] { tape.forward(stack, input, pass, options, given); }, {words}));
  };
  refuses(narrow, {}, {}, context, "x is [2, 5, 15]");
  refuses(x, {.dropout = 1}, {}, context, "dropout is 1");
  refuses(x, {.attention_dropout = -1}, {}, context, "attention_dropout is -1");
  refuses(x, {}, {.dropout = {0.5}}, context, "Pass::attention_dropout");
  refuses(x, {}, {.key_lengths = {1, 6}}, context, "length 6");
  refuses(x, {}, {.key_lengths = {1}}, context, "1 lengths");
  refuses(x, {}, {.score_rule = [](float score, auto...) { return score; }}, context, "score_rule");
  refuses(x, {}, {}, {}, "needs Context::source");
  refuses(x, {}, {}, {.source = fewer}, "source is [1, 5, 16]");
  refuses(x, {}, {}, {.source = narrow}, "must be [16, 15]");
  const ProjectedSource<float> projected = stack.project_source(x);
  refuses(x, {}, {}, {.source = projected}, "projected source");
  stack.layers[1].attention.output.activation = Activation::relu;
  refuses(x, {}, {}, context, "activation");
  convert_parameters(stack, Precision::float64);
  refuses(x, {}, {}, context, "float64");
  convert_parameters(stack, Precision::int8);
  refuses(x, {}, {}, context, "int8");
}

TEST(Tape, ARefusedBackwardAddsNothing) {
  Stack stack = decoder(), twin = stack, gradients = make_gradients(stack), deeper = make_gradients(decoder(3));
  const Sequences x = randn<float>({2, 5, 16}, 1), shorter({2, 4, 16});
  Tape<Stack> tape;
  EXPECT_TRUE(is_refused([&] { tape.backward(stack, x, gradients); }, {"Tape::backward", "no forward"}));
  tape.forward(stack, x, {}, {}, {.source = x});
  EXPECT_TRUE(is_refused([&] { tape.backward(stack, shorter, gradients); }, {"[2, 4, 16]", "[2, 5, 16]"}));
  EXPECT_TRUE(is_refused([&] { tape.backward(twin, x, gradients); }, {"another layer"}));
  EXPECT_TRUE(is_refused([&] { tape.backward(stack, x, stack); }, {"the layer itself"}));
  EXPECT_TRUE(is_refused([&] { tape.backward(stack, x, deeper); }, {"the gradients"}));
  gradients.layers[0].attention.query.weight.convert(Precision::bfloat16);
  EXPECT_TRUE(is_refused([&] { tape.backward(stack, x, gradients); }, {"float32"}));
  EXPECT_TRUE(is_refused([&] { tape.forward(stack, x); }, {"source"}));
  EXPECT_TRUE(is_refused([&] { tape.backward(stack, x, twin); }, {"no forward"}));
  EXPECT_EQ(largest(flat(gradients)) + largest(flat(deeper)), 0);
}

// These three are linear in the table, so a difference is exact whatever its step.
TEST(EmbeddingBackward, MatchesFiniteDifferences) {
  Embedding table(9, 19, 1);
  table.scale = 3;
  convert_parameters(table, Precision::float64);
  Parameter bias = Parameter::vector(9, 0, 0);
  bias.convert(Precision::float64);
  const Tensor<Index, 2> ids({2, 4}, {0, 8, 3, 3, 5, 3, 0, 1});
  const Options options{.key_lengths = {4, 3}, .key_starts = {1, 0}};
  const auto columns = randn<double>({2, 9, 4}, 2);
  const View<const double, 3> d_logits = columns.transpose();
  Tensor<double, 3> x = randn<double>({2, 4, 19}, 3), d_x(x.shape());
  const Tensor<double, 3> d_out = randn<double>(x.shape(), 4);
  const auto loss = [&] {
    Tensor<double, 3> embedded = table.operator()<double>(ids), logits(d_logits.shape());
    table.add_positions_into(embedded, options);
    table.logits_into(logits, x, {}, bias);
    double sum = 0;
    detail::for_each_index(x.shape(), [&](const Shape<3>& at) { sum += embedded(at) * d_out(at); });
    detail::for_each_index(logits.shape(), [&](const Shape<3>& at) { sum += logits(at) * d_logits(at); });
    return sum;
  };
  Embedding gradients = make_gradients(table);
  Parameter d_bias = bias;
  embedding_backward(table, ids, d_out, gradients);
  positions_backward(table, d_out, gradients, options);
  logits_backward(d_x, table, x, d_logits, gradients, {}, &d_bias);
  const auto check = [&](const View<double, 2>& values, const View<double, 2>& gradient) {
    detail::for_each_index(values.shape(), [&](const Shape<2>& at) {
      const double before = loss();
      values(at) += 1;
      EXPECT_NEAR(gradient(at), loss() - before, 1e-11);
      values(at) -= 1;
    });
  };
  check(table.weight.view<double>(), gradients.weight.view<double>());
  check(bias.view<double>(), d_bias.view<double>());
  check(x.reshape({8, 19}), d_x.reshape({8, 19}));

  const Tensor<Index, 2> outside = full<Index>({2, 4}, 9);
  EXPECT_TRUE(is_refused([&] { embedding_backward(table, outside, d_out, gradients); }, {"id 9"}));
  EXPECT_TRUE(is_refused([&] { embedding_backward(table, ids, columns, gradients); }, {"d_out is [2, 9, 4]"}));
  EXPECT_TRUE(is_refused([&] { logits_backward(d_x, table, x, d_out, gradients); }, {"d_logits is [2, 4, 19]"}));
}

}  // namespace
}  // namespace attile::test
