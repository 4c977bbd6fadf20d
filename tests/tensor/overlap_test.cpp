#include "attile/tensor/overlap.hpp"

#include <bitset>

#include "attile/tensor/heads.hpp"
#include "tensor/layouts.hpp"

namespace attile::test {
namespace {

using detail::AnyView;
using Bytes = std::bitset<8192>;

/// Marks each byte of a view, and tells whether any came twice.
bool mark_bytes(const AnyView& view, const std::byte* memory, Bytes& bytes) {
  bool twice = false;
  detail::for_each_index(view.shape, [&](const Shape<4>& at) {
    const Index first = view.row(at[0], at[1], at[2]) + at[3] * view.strides[3] - memory;
    for (Index byte = first; byte < first + view.element_bytes; ++byte) {
      twice = twice || bytes.test(static_cast<std::size_t>(byte));
      bytes.set(static_cast<std::size_t>(byte));
    }
  });
  return twice;
}

TEST(Overlap, AgreesWithMarkingEveryByte) {
  Tensor<float, 1> memory({2048});
  const auto* start = reinterpret_cast<const std::byte*>(memory.data());
  Choices choose(1);
  const auto any_view = [&]() -> AnyView {
    Shape<4> shape{}, strides{};
    for (Index& size : shape) size = choose.below(50) == 0 ? 0 : choose.one_of({1, 1, 2, 2, 3, 5});
    for (Index& stride : strides) stride = choose.flip() ? choose.below(9) - 4 : choose.below(101) - 50;
    float* middle = memory.data() + 1000 + choose.below(30);
    if (choose.flip()) return View<float, 4>(middle, shape, strides);
    return View<f16, 4>(reinterpret_cast<f16*>(middle) + choose.below(2), shape, strides);
  };
  int shared = 0, repeated = 0;
  const int trials = 20000;
  for (int trial = 0; trial < trials; ++trial) {
    const AnyView a = any_view(), b = any_view();
    Bytes in_a, in_b;
    const bool a_repeats = mark_bytes(a, start, in_a);
    mark_bytes(b, start, in_b);
    ASSERT_EQ(detail::overlaps_itself(a), a_repeats) << "trial " << trial;
    ASSERT_EQ(detail::overlap(a, b), (in_a & in_b).any()) << "trial " << trial;
    shared += detail::overlap(a, b);
    repeated += a_repeats;
  }
  for (const int count : {shared, repeated}) EXPECT_TRUE(count > trials / 10 && count < trials * 9 / 10) << count;
}

TEST(Overlap, TellsLargeInterleavedViewsApart) {
  // Only the first rows exist: no element is read.
  Tensor<float, 2> memory({8, 4096});
  const Index tokens = 1 << 24;
  const View<float, 3> fused(memory.data(), {8, tokens, 4096});
  const auto part = [&](Index from, Index to) { return split_heads(fused.slice(2, from, to), (to - from) / 128); };
  EXPECT_FALSE(detail::overlap(part(0, 2048), part(2048, 2560)));
  EXPECT_FALSE(detail::overlap(part(3072, 4096).reverse(2), part(2560, 3072).slice(2, 1, 77)));
  EXPECT_TRUE(detail::overlap(part(0, 2048), part(2047, 2559)));
  const auto rows = [&](Index first, Index step) { return fused[0].slice(0, first, tokens, step); };
  EXPECT_FALSE(detail::overlap(rows(0, 2), rows(1, 2)));
  EXPECT_FALSE(detail::overlap(rows(0, 4), rows(1, 6)));
  EXPECT_TRUE(detail::overlap(rows(0, 4), rows(2, 6)));
  EXPECT_FALSE(detail::overlaps_itself(part(0, 2048)));
  EXPECT_FALSE(detail::overlap(fused, AnyView()));
}

}  // namespace
}  // namespace attile::test
