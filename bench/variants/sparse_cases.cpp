// The sparse family. sparse_torch.py has the same patterns.
#include <attile/tensor/copy.hpp>
#include <attile/variants/sparse.hpp>

#include "variants/cases.hpp"

namespace bench {
namespace {

/// `keys_seen` gives how many keys the query at a position sees.
template <class Pattern>
Case sparse_case(Index tokens, const Pattern& pattern, bool causal, const std::function<Index(Index)>& keys_seen = {}) {
  const auto x = std::make_shared<Sequence>(tokens);
  Case result{[=] { attile::attention_into(x->out, x->q, x->k, x->v, pattern, {.causal = causal}); }, x->arrays()};
  for (Index i = 0; keys_seen && i < tokens; ++i) result.pairs += static_cast<double>(keys_seen(i));
  return result;
}

/// Lets the PyTorch forms read one more array.
void attach(Case& to, const std::string& name, attile::Tensor<float, 4> array) {
  const auto kept = std::make_shared<const attile::Tensor<float, 4>>(std::move(array));
  to.arrays[name] = *kept;
  to.run = [kept, run = to.run] { run(); };
}

/// The multiple of 16 that is nearest to the square root.
Index stride_for(Index tokens) { return 16 * std::lround(std::sqrt(static_cast<double>(tokens)) / 16); }

Index keys_within(Index radius, Index position, Index tokens) {
  return std::min(position, radius) + 1 + std::min(tokens - 1 - position, radius);
}

/// 16 global tokens, evenly spread.
Case longformer(Index tokens) {
  std::vector<Index> global;
  for (Index token = 0; token < tokens; token += tokens / 16) global.push_back(token);
  return sparse_case(tokens, attile::Longformer{.radius = 256, .global_tokens = {global}}, false, [&](Index i) {
    const Index far = std::count_if(global.begin(), global.end(), [&](Index j) { return std::abs(i - j) > 256; });
    return i % (tokens / 16) == 0 ? tokens : keys_within(256, i, tokens) + far;
  });
}

Case dilated(Index tokens) {
  return sparse_case(tokens, attile::Longformer{.radius = 256, .dilations = {4}}, false,
                     [&](Index i) { return keys_within(256, i / 4, tokens / 4); });
}

Case strided(Index tokens) {
  const Index stride = stride_for(tokens);
  return sparse_case(tokens, attile::Strided{stride}, true,
                     [&](Index i) { return std::min(i + 1, stride) + i / stride; });
}

Case fixed(Index tokens) {
  const Index stride = stride_for(tokens);
  return sparse_case(tokens, attile::Fixed{stride, 16}, true,
                     [&](Index i) { return i % stride + 1 + i / stride * 16; });
}

Case big_bird(Index tokens) {
  const attile::BigBird pattern{.block = 64, .radius = 1, .global = 2, .random = 3};
  const Index blocks = tokens / 64;
  Case result = sparse_case(tokens, pattern, false, [&](Index i) {
    return i < 128 ? tokens : 64 * (2 + keys_within(1, i / 64 - 2, blocks - 2) + 3);
  });
  attile::Tensor<float, 4> random({1, 1, blocks, 3});
  for (Index block = 0; block < blocks; ++block)
    attile::copy(random[0][0][block], attile::Tensor<float, 1>(pattern.random_blocks(block, blocks)));
  attach(result, "random", std::move(random));
  return result;
}

Case chunked(Index tokens) {
  return sparse_case(tokens, attile::Chunked{1024}, true, [](Index i) { return i % 1024 + 1; });
}

Case lsh(Index tokens) {
  const attile::Lsh pattern{.rounds = 4, .chunk = 64};
  Case result = sparse_case(tokens, pattern, true);
  const attile::Tensor<float, 3> directions = pattern.directions(tokens, variant_dim);
  attach(result, "directions", attile::Tensor<float, 4>(directions.with_rank<4>()));
  return result;
}

Case top_blocks(Index tokens) {
  return sparse_case(tokens, attile::TopBlocks{.block = 64, .count = 15, .first = 0}, true);
}

const Registration sparse_cases([] {
  add_variant("sparse", "longformer", longformer);
  add_variant("sparse", "dilated", dilated);
  add_variant("sparse", "strided", strided);
  add_variant("sparse", "fixed", fixed);
  add_variant("sparse", "big_bird", big_bird);
  add_variant("sparse", "chunked", chunked);
  add_variant("sparse", "lsh", lsh);
  add_variant("sparse", "top_blocks", top_blocks);
});

}  // namespace
}  // namespace bench
