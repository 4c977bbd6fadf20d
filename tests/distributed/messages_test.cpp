// What is sent, and when. MPI's profiling interface lets this file stand between the library and MPI.
#include "world.hpp"

namespace {

struct Traffic {
  attile::Index bytes_sent = 0, sends = 0, polls = 0;
  /// If set, no message is ever reported done until it is waited for, and this is called first.
  std::function<void()> on_wait;
} traffic;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks, MPI_Request* request) {
  traffic.bytes_sent += count;
  ++traffic.sends;
  return PMPI_Isend(data, count, type, to, tag, ranks, request);
}
int MPI_Testall(int count, MPI_Request* requests, int* are_done, MPI_Status* statuses) {
  ++traffic.polls;
  *are_done = 0;
  return traffic.on_wait ? MPI_SUCCESS : PMPI_Testall(count, requests, are_done, statuses);
}
int MPI_Waitall(int count, MPI_Request* requests, MPI_Status* statuses) {
  if (traffic.on_wait) traffic.on_wait();
  return PMPI_Waitall(count, requests, statuses);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

namespace attile::test {
namespace {

TEST(Messages, AreInFlightAndPolledWhileARankComputes) {
  if (ranks() == 1) GTEST_SKIP();
  const Tensor<float, 4> q({1, 32, 128, 2}), kv = full<float>({1, 1, 128, 2}, 1);
  auto out = full<float>(q.shape(), -1);
  int waits = 0;
  traffic = {};
  traffic.on_wait = [&] {
    if (waits++ > 0) return;
    EXPECT_EQ(traffic.sends, 2);  // keys and values
    EXPECT_GE(traffic.polls, 8);
    EXPECT_GT(*std::min_element(out.begin(), out.end()), 0) << "the sums over this rank's own block are made";
  };
  distributed::ring_attention_into(out, world(), Partition::zigzag(128 * Index{ranks()}, ranks()), q, kv, kv,
                                   {.threads = 1});
  EXPECT_EQ(waits, ranks() - 1);
  traffic = {};
}

TEST(Messages, ABlockGoesNoFurtherThanItIsSeen) {
  const Tensor<float, 4> x({1, 1, 64, 4});
  const auto slices_sent = [&](const Options& options) {
    traffic = {};
    distributed::ring_attention(world(), Partition::contiguous(64 * Index{ranks()}, ranks()), x, x, x, options);
    return traffic.bytes_sent / (2 * x.size() * Index{sizeof(float)});
  };
  EXPECT_EQ(slices_sent({}), ranks() - 1);
  EXPECT_EQ(slices_sent({.causal = true}), is_last_rank() ? 0 : my_rank() + 1);
  EXPECT_EQ(slices_sent({.window = Window::last(10)}), is_last_rank() ? 0 : 1);
}

TEST(Messages, TheCallersOwnAreLeftAlone) {
  const int next = (my_rank() + 1) % ranks(), before = (my_rank() + ranks() - 1) % ranks();
  const auto ones = full<float>({1, 1, 8, 4}, 1);
  const Partition partition = Partition::zigzag(8 * Index{ranks()}, ranks());
  const auto attend = [&] {
    EXPECT_TRUE(is_close(distributed::ring_attention(world(), partition, ones, ones, ones), ones));
    EXPECT_TRUE(is_close(distributed::sharded_attention(world(), partition, ones, ones, ones), ones));
  };
  const int sent = 100 + my_rank();
  int received = 0;
  MPI_Request request{};
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);  // would take any of ours
  attend();
  MPI_Send(&sent, 1, MPI_INT, next, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(std::exchange(received, 0), 100 + before);

  MPI_Isend(&sent, 1, MPI_INT, next, 0, MPI_COMM_WORLD, &request);  // and we would take this
  attend();
  MPI_Recv(&received, 1, MPI_INT, before, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(received, 100 + before);
}

/// Rank 0 holds this many bytes of keys as one block, and rank 1's only token attends to the last of them.
void check_block_of(Index bytes) {
  const Index dim = 4096, tokens = bytes / (dim * Index{sizeof(float)});
  const Partition partition = Partition::contiguous({tokens, 1});
  const Index own = partition.count(my_rank());
  Tensor<float, 4> q({1, 1, own, dim});
  q(0, 0, own - 1, dim - 1) = 8;  // so that both scores are 1, if the very last element arrives
  const auto last = values_of<float>({1, 1, own, 1}, 1), first = values_of<float>({1, 1, tokens, 1}, 1);
  const Options options{.window = Window::last(2), .threads = 1};
  traffic = {};
  const auto out = distributed::ring_attention(world(), partition, q, q, last, options, {2 * bytes});
  if (my_rank() == 0) {
    EXPECT_GT(traffic.bytes_sent, bytes);
    EXPECT_EQ(traffic.sends, detail::ceil_div(bytes, detail::ranks::max_message_bytes) + 1);
  } else {
    EXPECT_FLOAT_EQ(out(0, 0, 0, 0), (first(0, 0, tokens - 1, 0) + last(0, 0, 0, 0)) / 2);
  }
}

TEST(Messages, LongOnesGoInParts) {
  if (ranks() != 2) GTEST_SKIP();
  check_block_of(detail::ranks::max_message_bytes + (1 << 14));

  const Index dim = 1 << 16, queries = detail::ranks::max_message_bytes / (dim * Index{sizeof(float)}) + 1;
  const Tensor<float, 4> q({1, 1, queries, 1}), k({1, 1, 1, 1}), v = full<float>({1, 1, 1, dim}, float(my_rank()));
  const auto out = distributed::sharded_attention(world(), Partition::contiguous(2, 2), q, k, v, {.threads = 1});
  EXPECT_EQ(std::count(out.begin(), out.end(), 0.5F), out.size());
}

TEST(Messages, DISABLED_ABlockMayPassTwoGigabytes) {  // it needs 4 GB, so only ./dev test all runs it
  if (ranks() != 2) GTEST_SKIP();
  check_block_of((Index{1} << 31) + (1 << 14));
}

}  // namespace
}  // namespace attile::test
