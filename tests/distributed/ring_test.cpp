#include "world.hpp"

namespace attile::test {
namespace {

template <Element T, Element Stored = T>
void check_random_rings(std::uint64_t first_seed, int count) {
  for (std::uint64_t seed = first_seed; count-- > 0; ++seed) {
    Dice dice(seed);
    const Index batch = dice.from(1, 2), kv_heads = dice.from(1, 3), heads = kv_heads * dice.from(1, 2);
    const Index tokens = dice.one_in(4) ? dice.from(0, 6) : dice.from(7, dice.one_in(4) ? 330 : 100);
    const Index dim = dice.from(1, 8), value_dim = dice.one_in(3) ? 16 : dice.from(1, 9);
    const auto q = values_of<T>({batch, heads, tokens, dim}, dice.seed());
    const auto k = values_of<Stored>({batch, kv_heads, tokens, dim}, dice.seed());
    const auto v = values_of<Stored>({batch, kv_heads, tokens, value_dim}, dice.seed());
    const Partition partition = dice.partition(tokens);
    const Options options = dice.options(heads, tokens, std::vector(std::size_t(batch), tokens), true);
    const distributed::RingOptions ring{dice.one_in(2) ? 1 : dice.from(1, 30000)};

    const int rank = my_rank();
    const auto out = distributed::ring_attention(world(), partition, partition.take(q, rank), partition.take(k, rank),
                                                 partition.take(v, rank), options, ring);
    const auto whole = oracle(q.template cast<double>(), k.template cast<double>(), v.template cast<double>(), options);
    EXPECT_TRUE(is_close(out, partition.take(whole, rank), allowed_for<T>())) << "seed " << seed << ", rank " << rank;
  }
}

TEST(Ring, MatchesTheFormulaWithAnyOptionsAndSlices) { check_random_rings<float>(0, 120); }
TEST(Ring, MatchesItInDouble) { check_random_rings<double>(1000, 30); }
TEST(Ring, MatchesItInHalfTypes) {
  check_random_rings<bf16>(2000, 15);
  check_random_rings<f16>(3000, 15);
  check_random_rings<float, bf16>(4000, 10);
}

TEST(Ring, LongSlicesGoInManyBlocksAndTilesWithTheSameBitsOnAnyThreads) {
  const Index tokens = 1100;
  const auto q = values_of<float>({1, 8, tokens, 16}, 1);
  const auto k = values_of<float>({1, 2, tokens, 16}, 2), v = values_of<float>({1, 2, tokens, 16}, 3);
  // The double kernel stands in for the formula, which is slow at this size.
  const auto whole = attention(q.cast<double>(), k.cast<double>(), v.cast<double>(), {.causal = true, .threads = 1});
  for (const Partition& partition : {Partition::zigzag(tokens, ranks()), Partition::contiguous(tokens, ranks())}) {
    const auto on = [&](int threads) {
      return distributed::ring_attention(world(), partition, partition.take(q, my_rank()), partition.take(k, my_rank()),
                                         partition.take(v, my_rank()), {.causal = true, .threads = threads}, {16384});
    };
    const auto out = on(1);
    EXPECT_TRUE(is_close(out, partition.take(whole, my_rank()), allowed_for<float>()));
    EXPECT_TRUE(same_bits(on(2), out));
  }
}

TEST(Ring, TakesProductsInIntegers) {
  const Partition partition = Partition::zigzag(200 * Index{ranks()}, ranks());
  const auto own = partition.take(values_of<float>({1, 1, partition.tokens(), 16}, 1), my_rank());
  const auto exactly = distributed::ring_attention(world(), partition, own, own, own);
  const auto rounded = distributed::ring_attention(world(), partition, own, own, own, {.products = int16_products()});
  EXPECT_TRUE(is_close(rounded, exactly, {0, 1.0 / 4095}));
  EXPECT_EQ(bool(same_bits(rounded, exactly)), int16_products().integer_loops(active_isa()) == nullptr);
}

TEST(Ring, TakesEigenMatricesAndStridedSlices) {
  const auto x = values_of<float>({1, 1, 90, 5}, 1);
  const Partition partition = Partition::zigzag(90, ranks());
  const auto expected = partition.take(oracle(x.cast<double>(), x.cast<double>(), x.cast<double>(), {}), my_rank());
  const Eigen::MatrixXf own = to_matrix(partition.take(x[0][0], my_rank()));  // column-major
  const Eigen::MatrixXf out = distributed::ring_attention(world(), partition, own, own, own);
  EXPECT_TRUE(is_close(out, expected[0][0], allowed_for<float>()));

  Tensor<float, 2> backwards({own.rows(), 5});
  distributed::ring_attention_into(backwards.reverse(0), world(), partition, own, own, own);
  EXPECT_TRUE(is_close(backwards.reverse(0), expected[0][0], allowed_for<float>()));
}

TEST(Ring, HiddenKeysMayHoldNaN) {
  const auto q = values_of<float>({1, 1, 100, 4}, 1);
  auto kv = values_of<float>({1, 1, 100, 4}, 2);
  const Options options{.key_lengths = {61}, .key_starts = {7}};
  const auto whole = oracle(q.cast<double>(), kv.cast<double>(), kv.cast<double>(), options);
  kv.slice(2, 0, 7).fill(NAN);
  kv.slice(2, 61, 100).fill(NAN);
  const Partition partition = Partition::zigzag(100, ranks());
  const auto own = partition.take(kv, my_rank());
  EXPECT_TRUE(is_close(distributed::ring_attention(world(), partition, partition.take(q, my_rank()), own, own, options),
                       partition.take(whole, my_rank()), allowed_for<float>()));
}

TEST(Ring, EverySizeMayBeZero) {
  const Partition partition = Partition::zigzag(8 * Index{ranks()}, ranks());
  for (const Shape<4>& shape : {Shape<4>{0, 1, 8, 2}, Shape<4>{1, 0, 8, 2}, Shape<4>{1, 1, 8, 0}}) {
    const Tensor<float, 4> x(shape);
    EXPECT_EQ(distributed::ring_attention(world(), partition, x, x, x).shape(), shape);
  }
  const Tensor<float, 4> no_dims({1, 1, 8, 0}), ones = full<float>({1, 1, 8, 2}, 1);
  EXPECT_TRUE(is_close(distributed::ring_attention(world(), partition, no_dims, no_dims, ones), ones));
}

}  // namespace
}  // namespace attile::test
