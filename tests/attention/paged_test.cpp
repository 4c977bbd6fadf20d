// Attention over the caller's own pages, shared or not, is attention over the same tokens in one piece.
#include "attile/attention/paged.hpp"

#include "problem.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

/// How a problem's K and V are cut into pages. Its key_lengths, if any, are the view's lengths.
struct Paging {
  Index page_tokens = 16;
  Layout layout = {};
  /// For each sequence, how many of its first pages are those of the sequence before it.
  std::vector<Index> shared = {};
  /// Whether a slot of a sequence is left with no page, and -1 or a huge number in the table.
  std::function<bool(Index sequence, Index slot)> is_absent = [](Index, Index) { return false; };
  /// Q's sequences lie end to end, and the output is padded again afterwards.
  bool packs_queries = false;
};

/// Calls visit(padded index, packed index) for each element of the real queries.
void for_each_real(const Problem& p, Index dim, const std::function<void(const Shape<4>&, const Shape<4>&)>& visit) {
  for (Index s = 0, first = 0; s < p.sizes.batch; first += p.options.query_lengths.data()[s++]) {
    detail::for_each_index(Shape<3>{p.sizes.heads, p.options.query_lengths.data()[s], dim}, [&](const Shape<3>& at) {
      visit({s, at[0], at[1], at[2]}, {0, at[0], first + at[1], at[2]});
    });
  }
}

/// Pages in reverse order, with NaN in every slot that holds no token.
struct PagePools {
  Doubles keys, values;
  Tensor<std::int32_t, 2> table;
  std::vector<Index> lengths;

  PagePools(const Problem& p, const Paging& paging) {
    const Index size = paging.page_tokens, slots = detail::ceil_div(p.sizes.keys, size) + 1;
    keys = full<double>({p.sizes.batch * slots, p.sizes.kv_heads, size, p.sizes.dim}, nan);
    values = full<double>(detail::with_columns(keys.shape(), p.sizes.value_dim), nan);
    table = Tensor<std::int32_t, 2>({p.sizes.batch, slots});
    for (Index s = 0; s < p.sizes.batch; ++s) {
      lengths.push_back(detail::entry(p.options.key_lengths, s, p.sizes.keys));
      for (Index slot = 0; slot < slots; ++slot) {
        const Index page = keys.shape(0) - 1 - (s * slots + slot);
        const Index tokens = std::min(size, lengths.back() - slot * size);
        table(s, slot) = slot < detail::entry(paging.shared, s, 0) ? table(s - 1, slot) : std::int32_t(page);
        if (tokens <= 0 || paging.is_absent(s, slot)) table(s, slot) = slot % 2 ? -1 : 2'000'000'000;
        if (table(s, slot) != page) continue;
        for (const auto& [from, to] : {std::pair{&p.k, &keys}, {&p.v, &values}}) {
          fill(to->slice(0, page, page + 1).slice(2, 0, tokens),
               [&, source = from](const Shape<4>& at) { return (*source)(s, at[1], slot * size + at[2], at[3]); });
        }
      }
    }
  }
};

template <class Q, class T>
void expect_paged_in(const Problem& p, const Paging& paging, const PagePools& pools, const Oracle& oracle) {
  Options options = p.options;
  options.key_lengths.clear();
  options.packed = paging.packs_queries;
  Doubles given = p.q;
  if (options.packed) {
    given = full<double>({1, p.sizes.heads, p.sizes.batch * p.sizes.queries, p.sizes.dim}, nan);
    for_each_real(p, p.sizes.dim, [&](const Shape<4>& from, const Shape<4>& to) { given(to) = p.q(from); });
  }
  const auto padded = [&](const Doubles& out) {
    if (!options.packed) return out;
    Doubles batch(detail::with_columns(p.q.shape(), p.sizes.value_dim));
    for_each_real(p, p.sizes.value_dim, [&](const Shape<4>& to, const Shape<4>& from) { batch(to) = out(from); });
    return batch;
  };
  const Guarded<Q> q(given, p.q_layout);
  const Guarded<T> keys(pools.keys, paging.layout), values(pools.values, paging.layout);
  const PagedView<T> paged{keys.view, values.view, pools.table, pools.lengths};
  for_each_backend([&] {
    const Guarded<Q> out(detail::with_columns(given.shape(), p.sizes.value_dim), p.out_layout);
    attention_into(out.view, q.view, paged, options);
    EXPECT_TRUE(oracle.accepts_output(padded(Doubles(out.view))));
    const auto state = attention_state(q.view, paged, options);
    const Doubles merged = padded(state.template output<Q>().template cast<double>());
    EXPECT_TRUE(options.packed ? oracle.accepts_output(merged)
                               : oracle.accepts({merged, state.log_sum_exp().template cast<double>()}));
  });
}

/// In every format, with each sequence's shared tokens made those of the one before.
void expect_paged(const Sizes& sizes, const Options& options, const Paging& paging, const Layout& q_layout = {}) {
  for (const Format& format : formats) {
    Problem p(format, sizes, options);
    p.q_layout = q_layout;
    SCOPED_TRACE(p.description() + ", pages of " + std::to_string(paging.page_tokens));
    for (Index s = 1; s < std::ssize(paging.shared); ++s) {
      for (Doubles* x : {&p.k, &p.v}) {
        fill(x->slice(0, s, s + 1).slice(2, 0, paging.shared.data()[s] * paging.page_tokens),
             [&](const Shape<4>& at) { return (*x)(s - 1, at[1], at[2], at[3]); });
      }
    }
    const Oracle oracle(p);
    const PagePools pools(p, paging);
    with_type(format.key, [&]<class T>(T) {
      format.query == format.key ? expect_paged_in<T, T>(p, paging, pools, oracle)
                                 : expect_paged_in<Accumulator<T>, T>(p, paging, pools, oracle);
    });
  }
}

TEST(Paged, AnyPageSizeAndLayoutOnEveryPath) {
  const std::array<Paging, 5> pagings{{{1},
                                       {3, {.order = {0, 2, 1, 3}}},
                                       {16, {.order = {0, 1, 3, 2}}},
                                       {64},
                                       {100, {.gaps = {0, 1, 3, 0}, .signs = {-1, 1, -1, 1}, .touches_end = false}}}};
  for (const Paging& paging : pagings) {
    for (const auto& [queries, keys] : {std::pair<Index, Index>{1, 150}, {3, 1100}, {25, 150}}) {
      const Index dim = queries == 3 ? 6 : 32;
      expect_paged({3, 4, 2, queries, keys, dim, dim - queries % 3},
                   {.causal = true, .key_lengths = {keys, 0, keys / 2 + 2}}, paging);
    }
  }
}

TEST(Paged, AllOptionsTogetherPaddedOrPacked) {
  for (const Index queries : {2, 30}) {
    const Shape<4> pairs{2, 4, queries, 140};
    const auto some = [](Index b, Index h, Index i, Index j) { return (b + h + i + j) % 7 != 0; };
    const Options options{
        .causal = true,
        .window = Window::last(90).keeping_first(5),
        .prefix_lengths = {9},
        .key_lengths = {101, 140},
        .query_lengths = {1, queries},
        .key_starts = {0, 19},
        .mask = mask_from(pairs, some),
        .block_mask = BlockMask::from_rule(pairs, [](int, int, int i, int j) { return (i + j) % 11 != 0; }),
        .bias = full<float>({2, 1, 1, 140}, 0.5F),
        .alibi_slopes = {0.1F, 0.01F, 0, 0.05F},
        .score_rule = []<class Real>(Real x, int b, int, int i, int j) { return x + Real((b + i + j) % 3); },
        .sinks = {0, 1, 2, 3},
        .softcap = 3,
        .dropout = {.probability = 0.1}};
    for (const bool packed : {false, true}) {
      expect_paged({2, 4, 2, queries, 140, 8}, options, {.page_tokens = 12, .packs_queries = packed});
    }
  }
}

TEST(Paged, EntriesThatNoQueryReachesMayHoldAnything) {
  for (const Index page_tokens : {1, 7, 64}) {
    for (const Index queries : {1, 20}) {
      // The queries sit from 250 on, and see keys 3 to 7 and from 211 to their own.
      const auto is_absent = [=](Index sequence, Index slot) {
        const detail::Range page{slot * page_tokens, (slot + 1) * page_tokens};
        return sequence == 1 || (page.within({3, 8}).empty() && page.within({211, 250 + queries}).empty());
      };
      expect_paged({2, 2, 1, queries, 400, 8},
                   {.window = Window::last(40).keeping_first(5),
                    .query_lengths = {queries, 0},
                    .key_starts = {3, 3},
                    .query_offsets = {250}},
                   {.page_tokens = page_tokens, .is_absent = is_absent});
    }
  }
}

TEST(SharedPrefix, IdleSequencesWithEqualInvalidEntriesAreNotAGroup) {
  expect_paged({3, 2, 1, 1, 400, 8}, {.query_lengths = {0, 0, 1}},
               {.is_absent = [](Index sequence, Index) { return sequence < 2; }});
}

/// Groups of three and two, one sequence alone between them, and one that shares too little to join.
const std::vector<Index> shared_pages{0, 20, 17, 0, 0, 24, 2};
const std::vector<Index> sharing_lengths{330, 320, 400, 290, 400, 385, 50};

TEST(SharedPrefix, GroupsAreAsCopiesPaddedOrPacked) {
  for (const bool packed : {false, true}) {
    const Paging paging{.shared = shared_pages, .packs_queries = packed};
    expect_paged({7, 4, 2, 1, 400, 16, 5}, {.key_lengths = sharing_lengths, .query_lengths = {1, 1, 1, 1, 1, 1, 1}},
                 paging);
    expect_paged({7, 2, 2, 16, 400, 6},
                 {.causal = true,
                  .key_lengths = sharing_lengths,
                  .query_lengths = {1, 16, 3, 0, 2, 5, 16},
                  .sinks = {6, -1},
                  .scale = 0.3,
                  .temperature = 0.7,
                  .softcap = 3,
                  .clip = 2.5},
                 paging, {.order = {0, 2, 1, 3}});
  }
}

TEST(SharedPrefix, QueriesMaySitInsideThePrefixOrSeeNothingElse) {
  expect_paged({3, 2, 1, 2, 320, 8}, {.causal = true, .query_offsets = {300, 270, 500}}, {.shared = {0, 20, 20}});
  expect_paged({3, 2, 1, 2, 320, 8}, {.query_offsets = {320}}, {.shared = {0, 20, 20}});
}

TEST(SharedPrefix, OptionsThatTellSequencesApartStillHold) {
  const auto by_sequence = [](Index b, Index, Index, Index j) { return (b + j) % 2 == 0; };
  const std::array<Options, 8> each{{
      {.window = Window::last(100)},
      {.key_starts = {0, 200}},
      {.mask = mask_from({2, 1, 1, 300}, by_sequence)},
      {.block_mask = BlockMask::from_rule({2, 1, 1, 300}, by_sequence)},
      {.bias = full<float>({1, 1, 1, 1}, 3)},
      {.alibi_slopes = {0.02F}},
      {.score_rule = []<class Real>(Real x, int b, int, int, int j) { return x + Real((b + j) % 3); }},
      {.dropout = {.probability = 0.5}},
  }};
  for (const Options& options : each) expect_paged({2, 1, 1, 1, 300, 8}, options, {.shared = {0, 18}});
}

TEST(Paged, BadViewsAreRefused) {
  auto pool = zeros<float>({3, 2, 4, 8});
  const auto q = full<float>({1, 2, 1, 8}, 1);
  const Tensor<std::int32_t, 2> table({1, 3}, {2, 3, 0});
  const auto refused = [&](const View<const float, 4>& values, std::vector<Index> lengths, std::string_view words) {
    return is_refused([&] { attention(q, PagedView<float>{pool, values, table, lengths}); }, {"attention", words});
  };
  EXPECT_TRUE(refused(pool, {5}, "block_table(0, 1) is 3, but keys are [3, 2, 4, 8]"));
  EXPECT_TRUE(refused(pool, {13}, "13 does not fit 3 pages of 4"));
  EXPECT_TRUE(refused(pool, {-1}, "-1 does not fit"));
  EXPECT_TRUE(refused(pool, {1, 1}, "2 lengths"));
  EXPECT_TRUE(refused(pool.slice(0, 0, 2), {4}, "values [2, 2, 4, 8]"));

  const std::vector<Index> lengths{4};
  const PagedView<float> paged{pool, pool, table, lengths};
  EXPECT_TRUE(same_bits(attention(q, paged), zeros<float>(q.shape())));
  EXPECT_TRUE(is_refused([&] { attention_into(pool.slice(0, 0, 1).slice(2, 0, 1), q, paged); }, {"overlap"}));
}

}  // namespace
}  // namespace attile::test
