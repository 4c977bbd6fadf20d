#include "world.hpp"

#include "attile/reference/attention.hpp"

namespace attile::test {

const distributed::Communicator& world() {
  static const distributed::Communicator all(MPI_COMM_WORLD);  // destroyed after MPI_Finalize, which is allowed
  return all;
}

Partition Dice::partition(Index tokens) {
  if (one_in(3)) return Partition::zigzag(tokens, ranks());
  if (one_in(4)) return Partition::contiguous(tokens, ranks());
  Partition uneven(ranks());
  for (Index runs = from(1, ranks() + 2); runs > 0; --runs) {
    const Index left = tokens - uneven.tokens(), count = runs == 1 ? left : from(0, left);
    uneven.append(static_cast<int>(from(0, ranks() - 1)), count);
  }
  return uneven;
}

Options Dice::options(Index heads, Index queries, const std::vector<Index>& keys, bool arrays) {
  const Index batch = std::ssize(keys), longest = *std::max_element(keys.begin(), keys.end());
  Options made{.causal = !one_in(3), .threads = static_cast<int>(1 + (from(0, 1) + my_rank()) % 2)};
  if (one_in(3)) made.window = Window::between(from(0, longest / 2), 0);
  if (one_in(6)) made.window = Window::around(from(0, longest / 2));
  if (one_in(2)) made.window = made.window.keeping_first(from(0, longest / 2));
  const auto maybe = [&](std::vector<Index>& list, const auto& draw) {
    if (!one_in(3)) return;
    for (std::size_t i = 0; i < keys.size(); ++i) list.push_back(draw(i));
  };
  maybe(made.key_lengths, [&](std::size_t i) { return from(keys[i] / 3, keys[i]); });
  maybe(made.key_starts, [&](std::size_t i) { return from(0, keys[i] / 3); });
  maybe(made.query_lengths, [&](std::size_t) { return from(0, queries); });
  maybe(made.prefix_lengths, [&](std::size_t i) { return from(0, keys[i]); });
  maybe(made.query_offsets, [&](std::size_t i) { return from(-queries / 2, keys[i] - queries / 2 + 3); });
  for (std::vector<float>* list : {&made.alibi_slopes, &made.sinks}) {
    const float unit = list == &made.sinks ? 0.25F : 0.002F;
    for (Index head = one_in(3) ? 0 : heads; head < heads; ++head) list->push_back(unit * float(from(0, 16)));
  }
  if (one_in(3)) made.scale = 0.9;
  if (one_in(4)) made.temperature = 1.5;
  if (one_in(4)) made.softcap = 0.7;
  if (one_in(6)) made.clip = 0.5;

  const auto broadcast = [&] {
    Shape<4> shape{batch, heads, queries, longest};
    for (Index& size : shape) size = one_in(3) ? 1 : size;
    const std::uint64_t start = seed();
    return values_of<float>(shape, start);
  };
  if (arrays && one_in(4)) made.bias = one_in(2) ? Bias(broadcast()) : Bias(broadcast().cast<bf16>());
  if (arrays && one_in(4)) {
    const Tensor<float, 4> draws = broadcast();
    Tensor<bool, 4> keep(draws.shape());
    std::transform(draws.begin(), draws.end(), keep.begin(), [](float draw) { return draw > -0.5F; });
    made.mask = std::move(keep);
  }
  return made;
}

Tensor<double, 4> oracle(const Tensor<double, 4>& q, const Tensor<double, 4>& k, const Tensor<double, 4>& v,
                         const Options& options) {
  return reference::attention(q, k, v, options);
}

}  // namespace attile::test

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  GTEST_FLAG_SET(brief, true);
  testing::InitGoogleTest(&argc, argv);
  attile::test::world();
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
