#include "world.hpp"

namespace attile::test {
namespace {

using Indices = std::vector<Index>;

TEST(Partition, SaysWhichTokensARankHolds) {
  const Partition zigzag = Partition::zigzag(8, 2);
  EXPECT_EQ(zigzag.positions(0), (Indices{0, 1, 6, 7}));
  EXPECT_EQ(zigzag.positions(1), (Indices{2, 3, 4, 5}));
  EXPECT_EQ(Partition::contiguous(7, 3).positions(2), (Indices{4, 5, 6}));

  Partition growing = Partition::contiguous({2, 0, 1});
  EXPECT_EQ(growing.count(1), 0);
  for (const int rank : {0, 0, 0, 1}) growing.append(rank, 1);
  EXPECT_EQ(growing.positions(0), (Indices{0, 1, 3, 4, 5}));
  EXPECT_EQ(growing.runs(0).size(), 2U);
  EXPECT_EQ(growing.tokens(), 7);
}

TEST(Partition, AZigzagGivesEveryRankTheSameCausalWork) {
  const Partition zigzag = Partition::zigzag(120, 5);
  for (int rank = 0; rank < 5; ++rank) {
    Index pairs = 0;
    for (const Index position : zigzag.positions(rank)) pairs += position + 1;
    EXPECT_EQ(pairs, 120 * 121 / 2 / 5);
  }
}

TEST(Partition, OneForAWindowGivesEveryRankAboutTheSameWork) {
  for (const Index window : {1, 100, 700, 5000}) {
    const Partition partition = Partition::for_window(1000, 3, Window::last(window));
    EXPECT_EQ(partition.tokens(), 1000);
    std::array<Index, 3> pairs{};
    for (int rank = 0; rank < 3; ++rank) {
      for (const Index position : partition.positions(rank)) pairs.data()[rank] += std::min(position + 1, window);
    }
    const auto [least, most] = std::minmax_element(pairs.begin(), pairs.end());
    EXPECT_LE(*most - *least, 2 * std::min<Index>(window, 1000)) << window;
  }
  EXPECT_EQ(Partition::for_window(0, 3, Window::last(4)).tokens(), 0);
}

TEST(Partition, PutUndoesTake) {
  const auto whole = values_of<float>({2, 2, 11, 3}, 1);
  const Partition zigzag = Partition::zigzag(11, 7);
  Tensor<float, 4> again(whole.shape());
  for (int rank = 0; rank < 7; ++rank) zigzag.put(again, zigzag.take(whole, rank), rank);
  EXPECT_TRUE(same_bits(again, whole));
}

TEST(Partition, RefusesWhatMakesNoSense) {
  Tensor<float, 4> x({1, 1, 6, 2});
  EXPECT_TRUE(is_refused([] { Partition::zigzag(4, 0); }, {"ranks is 0"}));
  EXPECT_TRUE(is_refused([] { Partition::zigzag(Index{1} << 62, 2); }, {"Partition::zigzag", "count of tokens"}));
  EXPECT_TRUE(is_refused([] { Partition::contiguous({3, -1}); }, {"Partition::contiguous", "-1"}));
  EXPECT_TRUE(is_refused([] { Partition(2).append(2, 1); }, {"Partition::append", "rank is 2"}));
  EXPECT_TRUE(is_refused([&] { Partition::zigzag(8, 2).take(x, 0); }, {"[1, 1, 6, 2]", "8 tokens"}));
  EXPECT_TRUE(is_refused([&] { Partition::zigzag(6, 2).put(x, x, 0); }, {"Partition::put", "[1, 1, 3, 2]"}));
}

}  // namespace
}  // namespace attile::test
