// What the calls of the linear family promise: threads, types, layouts, memory and errors.
#include "linear_problem.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/executor.hpp"

namespace attile::test::linear {
namespace {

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

TEST(Linear, NorDoTheyWhenOneThreadGetsALoneColumnOfAStridedState) {
  const Problem p(Kind::plain, {1, 8, 1, 1, 3, 2100, 17});
  const Floats start = randn<float>({1, 1, 17, 2100}, 9);
  for_each_backend([&] {
    BackwardsExecutor one(1), two(2);
    Floats whole = start, cut = start;
    const Floats expected = linear_recurrence(p.q, p.k, p.v, {}, {.state = whole.transpose(), .executor = &one});
    EXPECT_TRUE(
        same_bits(linear_recurrence(p.q, p.k, p.v, {}, {.state = cut.transpose(), .executor = &two}), expected));
    EXPECT_TRUE(same_bits(cut, whole));
    EXPECT_EQ(two.calls, 1);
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
  EXPECT_TRUE(is_refused(call(q, k, v.slice(3, 0, 1).broadcast({2, 2, 37, Index{1} << 40})), {"limited to 65536"}));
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

}  // namespace
}  // namespace attile::test::linear
