// The linear family against its twins, in each of its forms.
#include <numeric>
#include <random>

#include "linear_problem.hpp"

namespace attile::test::linear {
namespace {

/// As one call, as single steps, as a few steps at a time, and as calls that end inside a chunk.
void expect_every_form_matches(Problem& problem) {
  const Tensor<double, 4> expected = problem.twin();
  for_each_backend([&] {
    EXPECT_TRUE(is_close(problem.whole(), expected));
    for (const Index piece : {1, 3, 21}) EXPECT_TRUE(is_close(problem.in_pieces(piece), expected)) << piece;
  });
}

TEST(Linear, EveryKindAndFormMatchesItsTwin) {
  std::mt19937 random(1);
  const auto one_of = [&](std::initializer_list<Index> list) { return list.begin()[random() % list.size()]; };
  for_each_kind([&](Kind kind) {
    for (int trial = 0; trial < 12; ++trial) {
      const Index heads = one_of({1, 2}), more = heads * one_of({2, 3});
      const Sizes s{one_of({1, 2}),
                    trial % 3 == 1 && kind != Kind::scan ? more : heads,
                    heads,
                    trial % 3 == 2 ? more : heads,
                    one_of({1, 4, 15, 16, 17, 32, 50}),
                    one_of({1, 7, 16, 17, 33}),
                    one_of({1, 5, 16, 31, 48, 64, 83})};
      SCOPED_TRACE(testing::PrintToString(std::array{s.q_heads, s.k_heads, s.v_heads, s.tokens, s.dim, s.value_dim}));
      Problem problem(kind, s, random());
      expect_every_form_matches(problem);
    }
  });
}

TEST(Linear, AnySizeMayBeZero) {
  for_each_kind([](Kind kind) {
    for (const Sizes& sizes :
         {Sizes{.batch = 0}, Sizes{2, 0, 0, 0}, Sizes{.tokens = 0}, Sizes{.dim = 0}, Sizes{.value_dim = 0}}) {
      Problem problem(kind, sizes);
      expect_every_form_matches(problem);
    }
  });
}

TEST(Linear, TheStateIsTheSumOfKeysTimesValues) {
  const Tensor<float, 2> q({2, 2}, {1, 0, 1, 1}), k({2, 2}, {1, 2, 3, 4}), v({2, 1}, {10, 100});
  Tensor<float, 2> state({2, 1}, {4, 8});
  EXPECT_TRUE(same_bits(retention(q, k, v, {0.0}, {.scale = 1, .state = state}), Tensor<float, 2>({2, 1}, {10, 700})));
  EXPECT_TRUE(same_bits(state, Tensor<float, 2>({2, 1}, {300, 400})));
  EXPECT_EQ(retention_decays(2), (std::vector{31.0 / 32, 63.0 / 64}));
}

TEST(Linear, KernelisedAttentionTakesEveryOption) {
  const Floats q = randn<float>({3, 4, 35, 19}, 1), k = randn<float>({3, 2, 50, 19}, 2),
               v = randn<float>({3, 2, 50, 70}, 3);
  for (const FeatureMap map :
       {FeatureMap::identity, FeatureMap::elu_plus_one, FeatureMap::relu, FeatureMap::unit_length}) {
    const bool is_positive = map == FeatureMap::elu_plus_one || map == FeatureMap::relu;
    const LinearAttentionOptions options{.feature_map = map,
                                         .normalize = is_positive,
                                         .epsilon = 0,
                                         .key_lengths = {50, 0, 17},
                                         .query_lengths = {20, 35, 35}};
    const auto expected = reference::linear_attention(q.cast<double>(), k.cast<double>(), v.cast<double>(), options);
    for_each_backend([&] { EXPECT_TRUE(is_close(linear_attention(q, k, v, options), expected)) << int(map); });
  }

  const auto more_values = randn<float>({3, 4, 50, 5}, 4);
  EXPECT_TRUE(is_close(linear_attention(k, k, more_values),
                       reference::linear_attention(k.cast<double>(), k.cast<double>(), more_values.cast<double>())));

  // Keys that come in two calls are all seen by the second.
  Floats state({3, 2, 19, 70});
  Tensor<float, 3> sums({3, 2, 19});
  const LinearAttentionOptions carried{.epsilon = 500, .state = state, .key_sums = sums};
  linear_attention(q.slice(2, 0, 0), k.slice(2, 0, 48), v.slice(2, 0, 48), carried);
  EXPECT_TRUE(
      is_close(linear_attention(q.view(), k.slice(2, 48, 50), v.slice(2, 48, 50), carried),
               reference::linear_attention(q.cast<double>(), k.cast<double>(), v.cast<double>(), {.epsilon = 500})));
}

TEST(Linear, StrongDecaysForgetAndSpareTheWeakOnesAfterThem) {
  for (const float strong : {-30.0F, -1e4F, -std::numeric_limits<float>::max(), -infinity}) {
    for (const Kind kind : {Kind::gated_delta, Kind::delta_by_dim, Kind::gated_by_dim}) {
      Problem problem(kind, {.batch = 1});
      for (Index i = 0; i < problem.log_decay.size(); i += 7) problem.log_decay.data()[i] = strong;
      problem.log_decay.slice(2, 15, 18).fill(strong);
      expect_every_form_matches(problem);
    }
    Problem scan(Kind::scan, {.batch = 1});
    scan.a(0) = strong;
    expect_every_form_matches(scan);
  }
  Problem ends(Kind::retention, {.batch = 1});
  ends.decays = {0, 1};
  expect_every_form_matches(ends);
}

TEST(Linear, ANanReachesLaterTokensAndNoEarlierOne) {
  constexpr Index at = 21;
  for_each_kind([](Kind kind) {
    for_each_backend([&] {
      const Sizes sizes{1, 1, 1, 1};
      const Floats clean = Problem(kind, sizes).whole();
      for (Floats Problem::*input : {&Problem::q, &Problem::k, &Problem::v, &Problem::log_decay, &Problem::rate}) {
        for (const float poison : {infinity, not_a_number}) {
          Problem problem(kind, sizes);
          (problem.*input)(0, 0, at, 0) = poison;
          const Floats out = problem.whole();
          EXPECT_TRUE(same_bits(out.slice(2, 0, at), clean.slice(2, 0, at)));
          const bool is_read = (input != &Problem::log_decay && input != &Problem::rate) || kind == Kind::gated_delta ||
                               problem.by_dim();
          if (!is_read || poison == infinity) continue;
          EXPECT_TRUE(std::isnan(out(0, 0, at, 0)));
          EXPECT_EQ(std::isnan(out(0, 0, sizes.tokens - 1, 0)), input != &Problem::q);
        }
      }
    });
  });
}

TEST(Linear, PaddingIsAbsent) {
  for_each_kind([](Kind kind) {
    Problem padded(kind, {.batch = 4, .v_heads = 4});
    padded.lengths = {37, 0, 18, 2};
    for (Index i = 0; const Index length : padded.lengths) {
      for (Floats* input : {&padded.q, &padded.k, &padded.v, &padded.log_decay, &padded.rate})
        (*input)[i].slice(1, length, 37).fill(not_a_number);
      ++i;
    }
    const Tensor<double, 4> expected = padded.twin();
    for_each_backend([&] {
      Problem cut(kind, {.batch = 4, .v_heads = 4});
      Floats out(cut.out_shape());
      EXPECT_TRUE(is_close(padded.whole(), expected));
      EXPECT_TRUE(is_close(padded.in_pieces(37), expected));
      cut.run(out, 0, 18, true);
      EXPECT_TRUE(same_bits(padded.state[2], cut.state[2]));
      EXPECT_TRUE(same_bits(padded.key_sums[2], cut.key_sums[2]));
      EXPECT_EQ(largest(padded.state[1]), 0);
    });
  });
}

void write_features(const Problem& p, const Floats& x, Index token, Tensor<double, 1>& to) {
  std::copy_n(&x(0, 0, token, 0), to.size(), to.begin());
  const double length = std::sqrt(std::inner_product(to.begin(), to.end(), to.begin(), 1e-6));
  for (double& value : to) {
    if (p.is_delta()) value /= length;
    if (p.kind == Kind::kernelised) value = value > 0 ? value + 1 : std::exp(value);
  }
}

/// Row i of the parallel form, in double: every earlier token's weight, from a walk back to the first. For the delta
/// rule, the query passes through each token's transition on the way.
Tensor<double, 1> parallel_row(const Problem& p, Index i) {
  const Index dim = p.q.shape(3);
  Tensor<double, 1> out({p.v.shape(3)}), query({dim}), key({dim});
  write_features(p, p.q, i, query);
  double total = 1e-6;
  for (Index j = i; j >= 0; --j) {
    write_features(p, p.k, j, key);
    double weight = std::inner_product(query.begin(), query.end(), key.begin(), 0.0), decay = 1;
    if (p.kind == Kind::scan || p.is_delta()) weight *= p.rate(0, 0, j, 0);
    if (p.kind == Kind::scan) decay = std::exp(double{p.rate(0, 0, j, 0)} * p.a(0));
    if (p.kind == Kind::retention) decay = p.decays[0];
    if (p.is_delta()) decay = std::exp(double{p.log_decay(0, 0, j, 0)});
    for (Index c = 0; c < out.size(); ++c) out(c) += weight * p.v(0, 0, j, c);
    for (Index c = 0; c < dim; ++c) query(c) = decay * (query(c) - (p.is_delta() ? weight * key(c) : 0));
    total += weight;
  }
  for (Index c = 0; c < out.size(); ++c) {
    if (p.kind == Kind::scan) out(c) += double{p.d(0)} * p.v(0, 0, i, c);
    if (p.kind != Kind::scan) out(c) /= p.kind == Kind::kernelised ? total : std::sqrt(double(dim));
  }
  return out;
}

TEST(Linear, TheThreeFormsAgreeAtAHundredThousandTokens) {
  constexpr Index tokens = 100'000;
  Problem problem(Kind::plain, {1, 1, 1, 1, tokens, 8, 8});
  // Memories of some thousands of tokens, so that errors have time to add up.
  problem.decays = {1 - 0x1p-12};
  problem.a(0) = -1e-3F;
  for (float& log_decay : problem.log_decay) log_decay /= 100;
  for (float& rate : problem.rate) rate /= 20;
  for (float& value : problem.v) value += 1;
  for (const Kind kind : {Kind::kernelised, Kind::retention, Kind::scan, Kind::gated_delta}) {
    SCOPED_TRACE(int(kind));
    problem.kind = kind;
    const Floats chunked = problem.whole(), recurrent = problem.in_pieces(1);
    const Tolerance allowed = tolerance<float>(largest(chunked), std::sqrt(tokens));  // a rounding for each token
    EXPECT_TRUE(is_close(recurrent, chunked, allowed));
    for (const Index row : {Index{0}, Index{4'111}, tokens / 2, tokens - 1}) {
      const Tensor<double, 1> parallel = parallel_row(problem, row);
      EXPECT_TRUE(is_close(chunked[0][0][row], parallel, tolerance<float>(largest(parallel), std::sqrt(tokens / 16))))
          << row;
      EXPECT_TRUE(is_close(recurrent[0][0][row], parallel, allowed)) << row;
    }
  }
}

}  // namespace
}  // namespace attile::test::linear
