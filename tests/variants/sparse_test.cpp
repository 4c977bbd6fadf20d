// One file, because each would compile the twins and the sparse calls again.
#include <filesystem>
#include <span>

#include "attile/io/npy.hpp"
#include "attile/tensor/heads.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"
#include "variants/sparse_cases.hpp"

namespace attile::test {
namespace {

using Doubles = Tensor<double, 4>;

/// Rows are averages of values of size 4 at most. bf16 also rounds the weights.
template <class T>
constexpr Tolerance sparse_tolerance{epsilon<T> / 2,
                                     4 * (std::same_as<T, bf16> ? epsilon<T> / 2 : 16 * epsilon<Accumulator<T>>)};

template <class T>
Tensor<T, 4> sparse_output(const SparseCase& c) {
  Tensor<T, 4> out = full<T>(detail::with_columns(c.q.shape(), c.v.shape(3)), T(7));
  attention_into(out, c.q.cast<T>(), c.k.cast<T>(), c.v.cast<T>(), c.any, c.options);
  return out;
}

template <class T>
auto sparse_gradients(const SparseCase& c, const Doubles& d_out) {
  const Tensor<T, 4> q = c.q.cast<T>(), k = c.k.cast<T>(), v = c.v.cast<T>();
  SavedState<Accumulator<T>> saved;
  const Tensor<T, 4> out = attention(q, k, v, c.any, c.options, saved);
  return attention_backward(d_out.cast<T>(), q, k, v, out, saved, c.any, c.options);
}

template <class T>
void expect_gradients(const SparseCase& c, const Doubles& d_out, const auto& expected, double allowed) {
  const auto d = sparse_gradients<T>(c, d_out);
  const Tolerance within{0, allowed * std::max({largest(expected.q), largest(expected.k), largest(expected.v)})};
  EXPECT_TRUE(is_close(d.q, expected.q, within));
  EXPECT_TRUE(is_close(d.k, expected.k, within));
  EXPECT_TRUE(is_close(d.v, expected.v, within));
}

/// Each pattern, with two heads on one K/V head.
std::vector<SparseCase> one_case_of_each(Index tokens, Index dim) {
  SparseCases cases(tokens);
  std::vector<SparseCase> all;
  for (const AnyPattern& any : std::vector<AnyPattern>{{Longformer{9, {3}, {{0, 1, tokens / 2, tokens - 3}}}},
                                                       {Strided{13}},
                                                       {Fixed{24, 5}},
                                                       {BigBird{.block = 16}},
                                                       {Chunked{50}},
                                                       {TopBlocks{16, 3}},
                                                       {Lsh{3, 16}}}) {
    all.push_back({any,
                   cases.numbers({1, 2, tokens, dim}),
                   cases.numbers({1, 1, tokens, dim}),
                   cases.numbers({1, 1, tokens, dim}),
                   {.causal = true}});
  }
  return all;
}

TEST(Sparse, MatchesItsTwinWithAnyOptions) {
  for (Index seed = 0; seed < 40 * all_patterns && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const SparseCase c = SparseCases(seed).draw(seed % all_patterns, true);
    const Doubles expected = reference::attention(c.q, c.k, c.v, c.dense_options());
    for_each_backend([&] {
      EXPECT_TRUE(is_close(sparse_output<double>(c), expected, sparse_tolerance<double>));
      EXPECT_TRUE(is_close(sparse_output<float>(c), expected, sparse_tolerance<float>));
      EXPECT_TRUE(is_close(sparse_output<bf16>(c), expected, sparse_tolerance<bf16>));
    });
  }
}

TEST(Sparse, HasItsTwinsGradients) {
  for (Index seed = 0; seed < 30 * fixed_patterns && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    SparseCases cases(1000 + seed);
    const SparseCase c = cases.draw(seed % fixed_patterns, false);
    const Doubles d_out = cases.numbers(detail::with_columns(c.q.shape(), c.v.shape(3)));
    const auto expected = reference::attention_backward(d_out, c.q, c.k, c.v, c.dense_options());
    for_each_backend([&] {
      expect_gradients<double>(c, d_out, expected, 64 * epsilon<double>);
      expect_gradients<float>(c, d_out, expected, 64 * epsilon<float>);
      expect_gradients<bf16>(c, d_out, expected, 4 * epsilon<bf16>);
    });
  }
}

TEST(Sparse, MatchesItsTwinAcrossSlabsOnAnyThreads) {
  std::vector<SparseCase> cases = one_case_of_each(2100, 4);
  cases.resize(3);  // the patterns that work in slabs
  // Windows that look ahead too, and global tokens on both sides of the slab's end: scattered, and then neighbours.
  for (const std::vector<Index>& global : {std::vector<Index>{5, 2040, 2051}, {2046, 2047, 2048, 2049}}) {
    cases.push_back(cases.front());
    cases.back().any = {Longformer{9, {3}, {global}}};
    cases.back().options = {.alibi_slopes = {1.0F / 64, 1.0F / 1024}};
  }
  for (SparseCase& c : cases) {
    c.options.threads = 1;
    const Tensor<float, 4> all = sparse_output<float>(c);
    c.options.threads = 2;
    EXPECT_TRUE(same_bits(sparse_output<float>(c), all));
    Doubles d_out(c.q.shape());
    copy(d_out.slice(2, 2000, 2100), c.q.slice(2, 0, 100));
    const auto d = sparse_gradients<double>(c, d_out);

    // The twin takes only the last queries, which lie on both sides of a slab's end.
    c.q = Doubles(c.q.slice(2, 2000, 2100));
    const Options dense = c.dense_options();
    EXPECT_TRUE(
        is_close(all.slice(2, 2000, 2100), reference::attention(c.q, c.k, c.v, dense), sparse_tolerance<float>));
    const auto expected = reference::attention_backward(Doubles(d_out.slice(2, 2000, 2100)), c.q, c.k, c.v, dense);
    EXPECT_TRUE(is_close(d.q.slice(2, 2000, 2100), expected.q));
    EXPECT_TRUE(is_close(d.k, expected.k));
    EXPECT_TRUE(is_close(d.v, expected.v));
  }
}

TEST(Sparse, ChoosesFromContentAlikeOnAnyThreads) {
  std::vector<SparseCase> cases = one_case_of_each(600, 16);
  for (SparseCase& c : std::span(cases).subspan(fixed_patterns)) {
    const Tensor<float, 4> out = sparse_output<float>(c);
    EXPECT_TRUE(is_close(out, reference::attention(c.q, c.k, c.v, c.dense_options()), sparse_tolerance<float>));
    c.options.threads = 1;
    EXPECT_TRUE(same_bits(sparse_output<float>(c), out));
  }
}

TEST(Sparse, PaddingOnEitherSideChangesNothingEvenIfItIsNan) {
  for (SparseCase& c : one_case_of_each(90, 8)) {
    const Tensor<float, 4> alone = sparse_output<float>(c);
    for (Doubles* x : {&c.q, &c.k, &c.v}) {
      Doubles padded = full<double>({1, x->shape(1), 120, 8}, std::nan(""));
      copy(padded.slice(2, 11, 101), *x);
      *x = padded;
    }
    c.options.key_starts = {11};
    c.options.key_lengths = {101};
    Tensor<float, 4> expected(c.q.shape());
    copy(expected.slice(2, 11, 101), alone);
    EXPECT_TRUE(same_bits(sparse_output<float>(c), expected));
  }
}

TEST(Sparse, TakesColumnMajorArraysAndEmptyOnes) {
  const auto by_columns = [](const Doubles& x) { return Tensor<float, 4>(x.transpose()); };
  for (const SparseCase& c : one_case_of_each(90, 8)) {
    const Tensor<float, 4> q = by_columns(c.q), k = by_columns(c.k), v = by_columns(c.v);
    Tensor<float, 4> out(q.shape());
    attention_into(out.transpose(), q.transpose(), k.transpose(), v.transpose(), c.any, c.options);
    EXPECT_TRUE(is_close(out.transpose(), sparse_output<double>(c), sparse_tolerance<float>));
    for (const Shape<4>& shape : {Shape<4>{0, 2, 9, 4}, {1, 0, 9, 4}, {1, 2, 0, 4}, {1, 2, 9, 0}}) {
      const Doubles none(shape);
      EXPECT_EQ(sparse_output<float>({c.any, none, none, none, c.options}).shape(), shape);
    }
  }
}

TEST(Sparse, TakesAnEigenMatrixOfFloatQueriesOverF16) {
  for (SparseCase& c : one_case_of_each(90, 8)) {
    c.q = Doubles(c.q.slice(1, 0, 1));
    const Eigen::MatrixXf q = to_matrix(Tensor<float, 2>(c.q[0][0]));
    const Eigen::MatrixXf out = attention(q, c.k[0][0].cast<f16>(), c.v[0][0].cast<f16>(), c.any, c.options);
    const Doubles expected = sparse_output<double>(c);
    EXPECT_TRUE(is_close(out, expected[0][0], sparse_tolerance<float>));
  }
}

TEST(Sparse, DropsEachWeightOrScalesIt) {
  for (SparseCase& c : one_case_of_each(100, 8)) {
    c.v = Doubles({1, 1, 100, 100});  // the identity, so that the output is the weights
    for (Index i = 0; i < 100; ++i) c.v(0, 0, i, i) = 1;
    Doubles expected = sparse_output<double>(c);
    c.options.dropout = {0.25, 5};
    const Doubles dropped = sparse_output<double>(c);
    const auto count = [](const Doubles& x) { return double(x.size() - std::count(x.begin(), x.end(), 0.0)); };
    EXPECT_NEAR(count(dropped) / count(expected), 0.75, 0.04);
    for (Index i = 0; i < dropped.size(); ++i) expected.data()[i] *= dropped.data()[i] == 0 ? 0 : 1 / 0.75;
    EXPECT_TRUE(is_close(dropped, expected));
    if (c.any.pattern.index() >= fixed_patterns) continue;

    // With the identity as d_out too, d_v is the transpose of the weights that the backward pass draws.
    Doubles d_out(dropped.shape());
    copy(d_out[0][1], c.v[0][0]);
    const Doubles d_v = sparse_gradients<double>(c, d_out).v;
    EXPECT_TRUE(is_close(d_v[0][0].transpose(), dropped[0][1]));
  }
}

TEST(Sparse, LongformerMatchesTransformers) {
  const auto run = load_npy<float, 4>(std::filesystem::path(__FILE__).parent_path() / "longformer_run.npy");
  const auto rows = [&](Longformer::Rows kind, Index first) {
    const Longformer pattern{.radius = 4, .global_tokens = {{0, 1, 17, 39}, {12}, {}}, .rows = kind};
    const auto array = [&](Index i) { return split_heads(run[first + i], 2); };
    return attention(array(0), array(1), array(2), pattern, {.key_lengths = {40, 29, 33}});
  };
  Tensor<float, 4> out = rows(Longformer::Rows::local, 0);
  const Tensor<float, 4> global = rows(Longformer::Rows::global, 3);
  std::transform(out.begin(), out.end(), global.begin(), out.begin(), std::plus{});
  EXPECT_TRUE(is_close(out, split_heads(run[6], 2)));
}

TEST(Sparse, LongformerGathersNothingForGlobalTokensThatOpenTheSequence) {
  const Tensor<float, 4> x({1, 1, 50, 4});
  const Options options{.causal = true};
  const detail::sparse::Call call{"attention", x.view(), x.view(), x.view(), options};
  const detail::sparse::Plan plan(call, AnyPattern{Longformer{.radius = 4, .global_tokens = {{2, 0, 1}}}});
  ASSERT_EQ(plan.parts.at(0).size(), 2U);
  for (const detail::sparse::Part& part : plan.parts[0]) EXPECT_FALSE(part.is_listed() || part.mask);
}

TEST(Sparse, BigBirdDrawsNewBlocksEvenly) {
  std::vector<int> times(12);
  for (std::uint64_t seed = 0; seed < 700; ++seed) {
    std::vector<Index> blocks = BigBird{.seed = seed}.random_blocks(6, 12);
    std::sort(blocks.begin(), blocks.end());
    ASSERT_EQ(std::unique(blocks.begin(), blocks.end()) - blocks.begin(), 3);
    for (const Index block : blocks) ++times.at(std::size_t(block));
  }
  for (const std::size_t block : {0U, 1U, 5U, 6U, 7U}) EXPECT_EQ(times[block], 0);
  for (const std::size_t block : {2U, 3U, 4U, 8U, 9U, 10U, 11U}) EXPECT_NEAR(times[block], 300, 50);
  EXPECT_EQ(BigBird{}.random_blocks(4, 4), std::vector<Index>{2});
}

TEST(Sparse, BigBirdDrawsEveryBlockOnceIfAskedForMore) {
  constexpr Index blocks = 50'000;
  std::vector<Index> drawn = BigBird{.radius = 0, .global = 0, .random = 2 * blocks}.random_blocks(0, blocks);
  std::sort(drawn.begin(), drawn.end());
  ASSERT_EQ(std::unique(drawn.begin(), drawn.end()) - drawn.begin(), blocks - 1);
  EXPECT_EQ(drawn.front(), 1);
  EXPECT_EQ(drawn.back(), blocks - 1);
}

TEST(Sparse, UnitRowsHaveLengthOne) {
  const Tensor<float, 2> x({3, 2}, {3, -4, 0, 0, 0, 1e-6F});
  EXPECT_TRUE(is_close(unit_rows(x), Tensor<float, 2>({3, 2}, {0.6F, -0.8F, 0, 0, 0, 1})));
}

TEST(Sparse, RefusesWhatMakesNoSenseAndWritesNothing) {
  const Tensor<float, 4> x({2, 2, 10, 4});
  const auto refuses = [&](const AnyPattern& any, const Options& options, std::string_view words) {
    Tensor<float, 4> out = full<float>(x.shape(), 7);
    EXPECT_TRUE(is_refused([&] { attention_into(out, x, x, x, any, options); }, {"attention_into", words}));
    EXPECT_EQ(std::count(out.begin(), out.end(), 7.0F), out.size()) << words;
  };
  refuses({Chunked{0}}, {}, "Chunked::size is 0");
  refuses({Chunked{}}, {.window = Window::last(3)}, "takes the place of window");
  refuses({Chunked{}}, {.prefix_lengths = {2}}, "prefix_lengths");
  refuses({Chunked{}}, {.key_lengths = {3, 11}}, "key_lengths[1] is 11");
  refuses({Strided{}}, {}, "options.causal must be true");
  refuses({Fixed{8, 9}}, {.causal = true}, "Fixed::summary is 9");
  refuses({Longformer{-1}}, {}, "Longformer::radius is -1");
  refuses({Longformer{.dilations = {1, 2, 3}}}, {}, "3 entries for 2 K/V heads");
  refuses({Longformer{.dilations = {0}}}, {}, "dilations is 0");
  refuses({Longformer{.global_tokens = {{-1}}}}, {}, "global_tokens is -1");
  refuses({Longformer{.global_tokens = {{0}, {0}, {0}}}}, {}, "3 lists for 2 sequences");
  refuses({BigBird{.block = 0}}, {}, "BigBird::block is 0");
  refuses({TopBlocks{.count = -1}}, {}, "TopBlocks::count is -1");
  refuses({Lsh{.buckets = 12}}, {}, "power of two");
  refuses({Lsh{}}, {.alibi_slopes = {1, 1}}, "no mask, bias or alibi_slopes");
  refuses({Lsh{}}, {.query_lengths = {10, 4}}, "sequence 1 has 4 for 10 keys");
  EXPECT_TRUE(is_refused([&] { attention_backward(x, x, x, x, x, SavedState<float>{}, AnyPattern{}); }, {"the state"}));
}

}  // namespace
}  // namespace attile::test
