// Writes tokens into pages in the cache's storage type, and reads them back.
#pragma once

#include "attile/cache/page_book.hpp"
#include "attile/kernels/cache_rows.hpp"
#include "attile/runtime/parallel.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// Tokens go through floats this many at a time.
inline constexpr Index staged_tokens = 16;

inline Index staging_bytes(const PageLayout& layout) {
  return staged_tokens * kernels::whole_vectors(std::max(layout.keys.dim, layout.values.dim)) * Index{sizeof(float)};
}

/// Calls visit(token, count, first row) for each short run of one head's tokens that lies in one page.
template <class Visit>
void for_each_run(const PageBook& book, const PageHalf& half, const CachedSequence& sequence, Index head, Range tokens,
                  const Visit& visit) {
  const Index page_tokens = book.options.page_tokens;
  for (Index token = tokens.begin, count = 0; token < tokens.end; token += count) {
    count = std::min({tokens.end - token, page_tokens - token % page_tokens, staged_tokens});
    visit(token, count, half.row(book.pool.address(sequence.page(token / page_tokens)), head, token % page_tokens));
  }
}

inline kernels::RowList list_rows(std::byte** starts, std::byte* first, Index row_step, Index count, Index dim,
                                  Index step, ElementType type) {
  for (Index i = 0; i < count; ++i) starts[i] = first + i * row_step;
  return {starts, count, dim, step, type};
}

/// Stores `tokens` of one head, the first of which is at `from` in `source`.
inline void store_tokens(const PageBook& book, const PageHalf& half, const CachedSequence& sequence, Index head,
                         Range tokens, const AnyView& source, std::byte* from, const kernels::CacheLoops& loops,
                         float* staged) {
  const Index step = kernels::whole_vectors(half.dim);
  const bool is_as_stored = half.storage != Storage::int8 && source.type == half.type() && source.has_dense_rows();
  for_each_run(book, half, sequence, head, tokens, [&](Index token, Index count, std::byte* to) {
    const Index row_step = source.strides[2];
    std::byte* const first = from + (token - tokens.begin) * row_step;
    if (is_as_stored) {
      const Index together = row_step == half.row_bytes ? count : 1;
      for (Index i = 0; i < count; i += together)
        std::memcpy(to + i * half.row_bytes, first + i * row_step, static_cast<std::size_t>(together * half.row_bytes));
      return;
    }
    std::byte* starts[staged_tokens];
    loops.rows.read(list_rows(starts, first, row_step, count, half.dim, source.strides[3], source.type), staged, step);
    if (half.storage == Storage::int8) return loops.int8->encode(staged, step, count, half.int8, to);
    loops.rows.write(staged, step, kernels::ones<float>.data(),
                     list_rows(starts, to, half.row_bytes, count, half.dim, size_in_bytes(half.type()), half.type()));
  });
}

/// [kv_heads, tokens, dim], with zeros for tokens that have slid out.
inline Tensor<float, 3> load_tokens(const PageBook& book, const PageHalf& half, const CachedSequence& sequence,
                                    const kernels::CacheLoops& loops) {
  const FloatModeScope mode(Subnormals::kept);
  Tensor<float, 3> out({book.options.kv_heads, sequence.length, half.dim});
  const Scratch memory(staging_bytes(book.layout));
  auto* const staged = reinterpret_cast<float*>(memory.data());
  const Index step = kernels::whole_vectors(half.dim);
  const Index page_tokens = book.options.page_tokens;
  for (Index head = 0; head < out.shape(0); ++head) {
    for (const Range held :
         {Range{0, sequence.dropped.begin * page_tokens}, Range{sequence.dropped.end * page_tokens, sequence.length}}) {
      for_each_run(book, half, sequence, head, held, [&](Index token, Index count, std::byte* from) {
        std::byte* starts[staged_tokens];
        const kernels::RowList rows =
            list_rows(starts, from, half.row_bytes, count, half.dim, size_in_bytes(half.type()), half.type());
        half.storage == Storage::int8 ? loops.int8->decode(starts, count, half.int8, staged, step)
                                      : loops.rows.read(rows, staged, step);
        for (Index i = 0; i < count; ++i) std::copy_n(staged + i * step, half.dim, &out(head, token + i, 0));
      });
    }
  }
  return out;
}

}  // namespace attile::detail::inline ATTILE_BUILD
