// The linear family against its twins, and what its calls promise.
#include "attile/variants/linear.hpp"

#include <numeric>
#include <random>

#include "attile/reference/linear.hpp"
#include "attile/tensor/heads.hpp"
#include "attile/tensor/random.hpp"
#include "support/allocations.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"
#include "support/executor.hpp"

namespace attile::test {
namespace {
namespace linear {

using Floats = Tensor<float, 4>;
using Input = View<const float, 4>;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN(),
                infinity = std::numeric_limits<float>::infinity();

enum class Kind : std::uint8_t { kernelised, retention, scan, gated_delta, delta_by_dim, gated_by_dim, delta, plain };
constexpr std::array kinds{Kind::kernelised,   Kind::retention,    Kind::scan,  Kind::gated_delta,
                           Kind::delta_by_dim, Kind::gated_by_dim, Kind::delta, Kind::plain};

struct Sizes {
  Index batch = 2, q_heads = 2, k_heads = 2, v_heads = 2, tokens = 37, dim = 20, value_dim = 24;
};

/// Inputs for a causal call of any kind, and its state.
struct Problem {
  Problem(Kind which, const Sizes& s, std::uint64_t seed = 0)
      : kind(which),
        q(randn<float>({s.batch, s.q_heads, s.tokens, s.dim}, seed + 1)),
        k(randn<float>({s.batch, s.k_heads, s.tokens, s.dim}, seed + 2)),
        v(randn<float>({s.batch, s.v_heads, s.tokens, s.value_dim}, seed + 3)),
        log_decay(uniform<float>({s.batch, s.v_heads, s.tokens, by_dim() ? s.dim : 1}, seed + 4, -0.2, 0)),
        rate(uniform<float>({s.batch, s.v_heads, s.tokens, 1}, seed + 5)),
        a(uniform<float>({s.v_heads}, seed + 6, -0.5, 0)),
        d(randn<float>({s.v_heads}, seed + 7)),
        state({s.batch, s.v_heads, s.dim, s.value_dim}),
        key_sums({s.batch, s.k_heads, s.dim}),
        decays(retention_decays(s.v_heads)) {}

  bool by_dim() const { return kind == Kind::delta_by_dim || kind == Kind::gated_by_dim; }
  bool is_delta() const { return kind == Kind::gated_delta || kind == Kind::delta_by_dim || kind == Kind::delta; }
  Index tokens() const { return q.shape(2); }
  Shape<4> out_shape() const { return {q.shape(0), std::max(q.shape(1), v.shape(1)), tokens(), v.shape(3)}; }

  RecurrenceOptions options() const {
    return {.feature_map = is_delta() ? FeatureMap::unit_length : FeatureMap::identity,
            .lengths = lengths,
            .executor = executor};
  }
  UpdateRule rule(Index first, Index end) const {
    return {kind == Kind::delta || kind == Kind::plain ? Gate() : log_decay.slice(2, first, end),
            kind == Kind::plain ? Gate() : rate.slice(2, first, end), is_delta()};
  }

  /// Some of the tokens, from and to the state if `carries`.
  void run(const View<float, 4>& all, Index first, Index end, bool carries) {
    const View<float, 4> out = all.slice(2, first, end);
    const Input qs = q.slice(2, first, end), ks = k.slice(2, first, end), vs = v.slice(2, first, end);
    const UpdateRule gates = rule(first, end);
    RecurrenceOptions with = options();
    if (carries) with.state = state;
    switch (kind) {
      case Kind::kernelised:
        return linear_attention_into(out, qs, ks, vs,
                                     {.causal = true,
                                      .key_lengths = lengths,
                                      .state = with.state,
                                      .key_sums = carries ? StateRef(key_sums) : StateRef(),
                                      .executor = executor});
      case Kind::retention: return retention_into(out, qs, ks, vs, decays, with);
      case Kind::scan: return selective_scan_into(out, vs, gates.rate, a, ks, qs, d, with);
      case Kind::gated_delta: return gated_delta_rule_into(out, qs, ks, vs, gates.log_decay, gates.rate, with);
      default: return linear_recurrence_into(out, qs, ks, vs, gates, with);
    }
  }

  Floats whole() {
    Floats out = full<float>(out_shape(), not_a_number);
    run(out, 0, tokens(), false);
    return out;
  }
  /// From an empty state, so many tokens to a call.
  Floats in_pieces(Index piece) {
    Floats out = full<float>(out_shape(), not_a_number);
    state.fill(0);
    key_sums.fill(0);
    for (Index first = 0; first < tokens(); first += piece) run(out, first, std::min(first + piece, tokens()), true);
    return out;
  }

  Tensor<double, 4> twin() const {
    const auto qs = q.cast<double>(), ks = k.cast<double>(), vs = v.cast<double>();
    const UpdateRule gates = rule(0, tokens());
    switch (kind) {
      case Kind::kernelised: return reference::linear_attention(qs, ks, vs, {.causal = true, .key_lengths = lengths});
      case Kind::retention: return reference::retention(qs, ks, vs, decays, options());
      case Kind::scan: return reference::selective_scan(vs, gates.rate, a, ks, qs, d, options());
      case Kind::gated_delta: return reference::gated_delta_rule(qs, ks, vs, gates.log_decay, gates.rate, options());
      default: return reference::linear_recurrence(qs, ks, vs, gates, options());
    }
  }

  Kind kind;
  Floats q, k, v, log_decay, rate;
  Tensor<float, 1> a, d;
  Floats state;
  Tensor<float, 3> key_sums;
  std::vector<double> decays;
  std::vector<Index> lengths;
  Executor* executor = nullptr;
};

void for_each_kind(const std::function<void(Kind)>& body) {
  for (const Kind kind : kinds) {
    SCOPED_TRACE(testing::Message() << "kind " << int(kind));
    body(kind);
  }
}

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

TEST(Linear, BitsDoNotDependOnThreads) {
  for_each_kind([](Kind kind) {
    for (const Sizes& sizes : {Sizes{1, 1, 1, 1, 100, 64, 150}, Sizes{1, 1, 1, 5, 7, 130, 140}}) {
      Problem problem(kind, sizes);
      const Index piece = sizes.tokens / 2;
      for_each_backend([&] {
        BackwardsExecutor one(1), three(3), many(16);
        problem.executor = &one;
        const Floats expected = problem.in_pieces(piece), state = problem.state;
        for (Executor* executor : std::initializer_list<Executor*>{&three, &many, nullptr}) {
          problem.executor = executor;
          EXPECT_TRUE(same_bits(problem.in_pieces(piece), expected));
          EXPECT_TRUE(same_bits(problem.state, state));
        }
        EXPECT_GT(three.calls, 0);
      });
    }
  });
}

template <class T, class KV = T>
void expect_type_works() {
  using Real = Accumulator<T>;
  const auto q = randn<T>({1, 2, 37, 20}, 1), log_decay = uniform<T>({1, 2, 37, 20}, 2, -0.2, 0);
  const auto k = randn<KV>({1, 2, 37, 20}, 3), v = randn<KV>({1, 2, 37, 37}, 4);
  const auto beta = uniform<T>({1, 2, 37, 1}, 5);
  for (const Index dims : {1, 20}) {
    const auto rule = [&](Index first, Index end) {
      return UpdateRule{log_decay.slice(3, 0, dims).slice(2, first, end), beta.slice(2, first, end), true};
    };
    const auto expected =
        reference::linear_recurrence(q.template cast<double>(), k.template cast<double>(), v.template cast<double>(),
                                     rule(0, 37), {.feature_map = FeatureMap::unit_length});
    for_each_backend([&] {
      Tensor<Real, 4> state({1, 2, 20, 37});
      Tensor<T, 4> out(v.shape());
      for (const auto& [first, end] : {std::pair{0, 35}, std::pair{35, 37}}) {
        linear_recurrence_into(out.slice(2, first, end), q.slice(2, first, end), k.slice(2, first, end),
                               v.slice(2, first, end), rule(first, end),
                               {.feature_map = FeatureMap::unit_length, .state = state});
      }
      EXPECT_TRUE(is_close(out, expected));
    });
  }
}

TEST(Linear, EveryElementTypeWorks) {
  expect_type_works<double>();
  expect_type_works<bf16>();
  expect_type_works<f16>();
  expect_type_works<float, bf16>();
}

TEST(Linear, AnyStridesGiveTheSameBits) {
  Problem problem(Kind::delta_by_dim, {.dim = 35});
  problem.lengths = {37, 5};
  for_each_backend([&] {
    const Floats expected = problem.in_pieces(37);
    for (int layout = 0; layout < 4; ++layout) {
      std::vector<Floats> memory;
      const auto moved = [&](const Floats& x) {
        const auto [batch, heads, rows, columns] = x.shape();
        View<float, 4> all = memory.emplace_back(full<float>({batch, heads, 2 * rows, 2 * columns}, not_a_number));
        if (layout == 0) all = all.reshape({batch, heads, 2 * columns, 2 * rows}).transpose();
        if (layout == 1) all = heads_first(all.reshape({batch, 2 * rows, heads, 2 * columns}));
        if (layout == 2) all = all.reverse(2).reverse(3);
        const View<float, 4> part =
            all.slice(2, 0, rows).slice(3, 0, layout == 3 ? 2 * columns : columns, 1 + layout / 3);
        copy(part, x);
        return part;
      };
      const View<float, 4> out = moved(problem.v);
      RecurrenceOptions options = problem.options();
      const View<float, 4> state = moved(Floats(problem.state.shape()));
      options.state = state;
      linear_recurrence_into(out, Input(moved(problem.q)), Input(moved(problem.k)), Input(moved(problem.v)),
                             {moved(problem.log_decay), moved(problem.rate).select(3, 0), true}, options);
      EXPECT_TRUE(same_bits(out, expected)) << layout;
      EXPECT_TRUE(same_bits(state, problem.state)) << layout;
    }
  });
}

TEST(Linear, TakesEigenMatricesAndGatesThatBroadcast) {
  Problem problem(Kind::gated_delta, {1, 1, 1, 1});
  problem.rate.fill(0.5);
  const Eigen::MatrixXf q = to_matrix(problem.q[0][0]), k = to_matrix(problem.k[0][0]), v = to_matrix(problem.v[0][0]);
  const Eigen::MatrixXf log_decay = to_matrix(problem.log_decay[0][0]);
  const Eigen::MatrixXf out = gated_delta_rule(q, k, v, log_decay, full<double>({1}, 0.5), problem.options());
  const Floats expected = problem.whole();
  EXPECT_TRUE(same_bits(out, expected[0][0]));
}

TEST(Linear, AWarmCallAllocatesNothing) {
  Problem problem(Kind::scan, {});
  Floats out(problem.out_shape());
  for (const Kind kind : {Kind::kernelised, Kind::retention, Kind::scan, Kind::gated_delta}) {
    problem.kind = kind;
    const auto prefill_and_step = [&] {
      problem.run(out, 0, 36, true);
      problem.run(out, 36, 37, true);
    };
    prefill_and_step();
    EXPECT_EQ(bytes_allocated_by(prefill_and_step), 0U);
  }
}

/// Row i of the parallel form, in double: every earlier token's weight, from a walk back to the first. For the delta
/// rule, the query passes through each token's transition on the way.
Tensor<double, 1> parallel_row(const Problem& p, Index i) {
  const Index dim = p.q.shape(3);
  const auto features = [&](const Floats& x, Index token, double* to) {
    double squares = 1e-6;
    for (Index c = 0; c < dim; ++c) squares += double{x(0, 0, token, c)} * x(0, 0, token, c);
    for (Index c = 0; c < dim; ++c) {
      to[c] = x(0, 0, token, c) / (p.is_delta() ? std::sqrt(squares) : 1);
      if (p.kind == Kind::kernelised) to[c] = to[c] > 0 ? to[c] + 1 : std::exp(to[c]);
    }
  };
  Tensor<double, 1> out({p.v.shape(3)}), query({dim}), key({dim});
  features(p.q, i, query.data());
  double total = 1e-6;
  for (Index j = i; j >= 0; --j) {
    features(p.k, j, key.data());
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

TEST(Linear, BadArgumentsAreRefusedAndNothingIsWritten) {
  Problem p(Kind::gated_delta, {});
  const Input q = p.q, k = p.k, v = p.v;
  Floats kept = full<float>(p.out_shape(), 7);
  const View<float, 4> out = kept;
  const auto call = [&](Input qs, Input ks, Input vs, const UpdateRule& rule = {},
                        const RecurrenceOptions& options = {}) {
    return [=] { linear_recurrence_into(out, qs, ks, vs, rule, options); };
  };
  const auto kernelised = [&](const LinearAttentionOptions& options) {
    return [=] { linear_attention_into(out, q, k, v, options); };
  };
  const Floats three({2, 3, 37, 20});
  EXPECT_TRUE(is_refused(call(q.slice(0, 0, 1), k, v), {"linear_recurrence_into", "q is [1, 2, 37, 20]", "batch"}));
  EXPECT_TRUE(is_refused(call(q.slice(3, 0, 1), k, v), {"k is [2, 2, 37, 20]", "dim"}));
  EXPECT_TRUE(is_refused(call(q, k, v.slice(2, 0, 1)), {"v is [2, 2, 1, 24]", "tokens"}));
  EXPECT_TRUE(is_refused(call(q.slice(2, 0, 1), k, v), {"equal tokens", "state"}));
  EXPECT_TRUE(is_refused(call(three, k, v), {"heads"}));
  EXPECT_TRUE(is_refused(call(q, k.slice(1, 0, 1), v), {"heads"}));
  EXPECT_TRUE(is_refused(call(q, k, v.slice(3, 0, 5)), {"out is [2, 2, 37, 24]", "[2, 2, 37, 5]"}));
  EXPECT_TRUE(is_refused(call(q, k, out), {"out overlaps v"}));
  EXPECT_TRUE(
      is_refused(call(q, k, v, {.log_decay = v}), {"log_decay is [2, 2, 37, 24]", "[2, 2, 37] or [2, 2, 37, 20]"}));
  EXPECT_TRUE(is_refused(call(q, k, v, {.rate = q}), {"rate is [2, 2, 37, 20]"}));
  EXPECT_TRUE(is_refused(call(q, k, v, {.rate = p.a}), {"rate is [2]"}));
  EXPECT_TRUE(is_refused(call(q, k, v, {}, {.scale = infinity}), {"scale"}));
  EXPECT_TRUE(is_refused(call(q, k, v, {}, {.lengths = {1}}), {"lengths has 1 entries for 2"}));
  EXPECT_TRUE(is_refused(call(q, k, v, {}, {.lengths = {1, 38}}), {"lengths[1] is 38"}));
  EXPECT_TRUE(
      is_refused(call(q, k, v, {}, {.state = p.state.transpose()}), {"state is [2, 2, 24, 20]", "[2, 2, 20, 24]"}));
  EXPECT_TRUE(is_refused(call(q, k, v, {}, {.state = p.v.slice(2, 0, 20)}), {"state overlaps v"}));
  EXPECT_TRUE(is_refused(call(q, k, v, {}, {.state = View<float, 4>(p.state.data(), p.state.shape(), {0, 0, 24, 1})}),
                         {"state overlaps itself"}));
  EXPECT_TRUE(is_refused(call(q, k, v, {}, {.threads = -1}), {"threads"}));
  EXPECT_TRUE(is_refused(kernelised({.epsilon = -1}), {"epsilon"}));
  EXPECT_TRUE(is_refused(kernelised({.state = p.state}), {"key_sums must be given"}));
  EXPECT_TRUE(is_refused(kernelised({.state = p.state, .key_sums = p.a}), {"key_sums is [2]", "[2, 2, 20]"}));
  EXPECT_TRUE(
      is_refused(kernelised({.causal = true, .key_lengths = {1, 2}, .query_lengths = {2, 1}}), {"must be equal"}));
  EXPECT_TRUE(is_refused([&] { retention_into(out, q, k, v, {0.5}); }, {"decays is [1]", "2 heads"}));
  EXPECT_TRUE(is_refused([&] { retention_into(out, q, k, v, {0.5, 1.5}); }, {"decays[1] is 1.5"}));
  EXPECT_TRUE(is_refused([&] { gated_delta_rule_into(out, q, k, v, {}, q); }, {"gated_delta_rule_into", "beta is"}));
  EXPECT_TRUE(is_refused([&] { selective_scan_into(out, v, p.rate, p.a, k, q, Tensor<float, 1>({3})); },
                         {"d is [3]", "x has 2"}));
  EXPECT_TRUE(same_bits(out, full<float>(p.out_shape(), 7)));
  EXPECT_EQ(largest(p.state), 0);
}

}  // namespace linear
}  // namespace
}  // namespace attile::test
