// What 8 bits cost, against the numbers that were given.
#include "caches.hpp"

namespace attile::test {
namespace {

/// The norm of the output's error over an int8 cache, as a share of the output's.
double int8_error(const Heads& q, const Heads& k, const Heads& v) {
  KVCache cache({.kv_heads = k.shape(0), .dim = k.shape(2), .storage = Storage::int8});
  const SequenceId id = cache.add_sequence();
  cache.append(id, k, v);
  const Heads out = attention(q, cache, id), exact = attention(q, k, v);
  return (out.array() - exact.array()).matrix().norm() / exact.array().matrix().norm();
}

/// Multiplies up to four scattered channels.
Heads with_channels_times(Heads x, Index channels, float factor) {
  for (Index i = 0; i < channels; ++i) {
    const auto column = x.select(2, (5 + 29 * i) % x.shape(2));
    detail::for_each_index(column.shape(), [&](const Shape<2>& at) { column(at) *= factor; });
  }
  return x;
}

TEST(Int8, OutlierChannelsAtFiftyTimesCostLittleMoreThanPlainKeys) {
  for_each_backend([] {
    for (const Shape<2> query_and_dim : {Shape<2>{1, 64}, {1, 128}, {32, 64}, {32, 128}}) {
      const auto [queries, dim] = query_and_dim;
      const Heads q = randn<float>({8, queries, dim}, 1);
      const Heads k = randn<float>({8, 200, dim}, 2), v = randn<float>({8, 200, dim}, 3);
      const double plain = int8_error(q, k, v);
      EXPECT_LT(plain, 0.011);
      for (Index channels = 1; channels <= 4; ++channels) {
        SCOPED_TRACE(testing::Message() << queries << " queries, dim " << dim << ", " << channels << " channels");
        const Heads spiked = with_channels_times(k, channels, 50);
        EXPECT_LT(int8_error(q, spiked, v), 1.25 * plain);
        // Here the scores are the plain keys' again, so the small channels count in full.
        EXPECT_LT(int8_error(with_channels_times(q, channels, 1 / 50.0F), spiked, v), 1.25 * plain);
      }
    }
  });
}

/// Each element is within half a level, where `outliers` of a row's elements are kept to 13 bits and set no level.
void expect_within_half_a_level(const Heads& stored, const Heads& given, Index outliers) {
  std::vector<double> allowed;
  const Index dim = given.shape(2);
  for (const float* row = given.begin(); row != given.end(); row += dim) {
    std::vector<double> sizes(std::size_t(dim) + 1);
    std::transform(row, row + dim, sizes.begin(), [](float x) { return std::abs(x); });
    std::sort(sizes.rbegin(), sizes.rend());
    const double level = std::max(sizes.data()[outliers] / 127, double{std::numeric_limits<float>::min()});
    allowed.insert(allowed.end(), std::size_t(dim), 0.501 * level + std::numeric_limits<float>::min());
  }
  EXPECT_TRUE(is_close(stored, given, {.relative = 0x1p-13}, allowed));
}

TEST(Int8, RowsOfAnyDimAndSizeAreWithinHalfALevel) {
  for_each_backend([] {
    for (const Index dim : {1, 3, 4, 5, 17, 80, 127, 576, 1024}) {
      for (const float size : {0.0F, 1e-42F, 1e-36F, 1e-20F, 1.0F, 1e30F, std::numeric_limits<float>::max()}) {
        SCOPED_TRACE(testing::Message() << "dim " << dim << ", size " << size);
        Heads x = uniform<float>({1, 6, dim}, 1, -1, 1);
        x[0][1].fill(0);
        x[0][2].fill(-1);  // all tied for the largest
        x[0][3].fill(0);
        x(0, 3, dim - 1) = 1;
        x.array() *= size;
        const auto [keys, values] = as_stored(Storage::int8, x, x);
        expect_within_half_a_level(keys, x, kernels::Int8Row::of_keys(dim).outliers);
        expect_within_half_a_level(values, x, 0);
        EXPECT_TRUE(is_close(keys[0][1], zeros<float>({dim}), exact));
      }
    }
  });
}

TEST(Int8, AttentionReadsTinyHugeAndZeroRowsAsTheyDecode) {
  for_each_backend([] {
    for (const Index dim : {3, 17, 64}) {
      for (const float size : {1e-25F, 1e30F}) {
        Heads x = randn<float>({1, 70, dim}, 2);
        x.slice(1, 0, 70, 9).fill(0);
        x.array() *= size;
        KVCache cache({.kv_heads = 1, .dim = dim, .storage = Storage::int8});
        const SequenceId id = cache.add_sequence();
        cache.append(id, x, x);
        const Heads keys = cache.keys(id), values = cache.values(id);
        for (const Index queries : {1, 5, 40}) {
          Heads q = randn<float>({1, queries, dim}, 1);
          q.array() /= size;
          EXPECT_TRUE(
              is_close(attention(q, cache, id), exact_attention(q, keys, values, {}), tolerance<float>(4 * size, 32)))
              << "dim " << dim << ", size " << size << ", " << queries << " queries";
        }
      }
    }
  });
}

}  // namespace
}  // namespace attile::test
