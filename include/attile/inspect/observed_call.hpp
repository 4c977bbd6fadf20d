// An observed attention, sequence by sequence: where each one's queries and keys are, and how its tokens are numbered.
#pragma once

#include "attile/cache/attend.hpp"
#include "attile/layers/observer.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// Its tokens are numbered from its first real one, wherever padding, packing or a cache has put them.
struct ObservedSequence {
  Index index;  ///< in the call
  Index id;     ///< the cache's, or else the index
  Pattern pattern;
  kernels::Placement queries, keys;
  Index first_row;  ///< the number of query 0, which is negative if that is padding

  Range rows() const { return {std::max<Index>(first_row, 0), std::max<Index>(first_row + pattern.queries(), 0)}; }
};

class ObservedCall {
 public:
  ObservedCall(const char* function, const AttentionCall& call) : call_(call) {
    if (!call.q || !call.options || !(call.k || call.cache)) fail(function, {"the call needs q, k and options"});
    if (call.k) {
      if (call.k.type != call.q.type && (call.q.type != ElementType::float32 || call.k.type == ElementType::float64)) {
        fail(function, {"q and k must have one element type, or be float queries over bf16 or f16 keys"});
      }
      extents_ = check_attention(function, call.q, call.k, {}, options());
      keys_ = {call.k};
    } else {
      find_cached_keys(function);
    }
    if (call.out && with_columns(call.out.shape, call.q.shape[3]) != call.q.shape) {
      fail(function, {"out is ", call.out.shape, ", but q is ", call.q.shape});
    }
    if (call.cache && std::ssize(call.sequences) != extents_.sequences) {
      fail(function, {"the call has ", call.sequences.size(), " ids for ", extents_.sequences, " sequences"});
    }
    place_sequences();
  }

  const AttentionCall& call() const { return call_; }
  const Options& options() const { return *call_.options; }
  const Window& window() const { return extents_.window_of(options()); }
  Index heads() const { return extents_.heads; }
  const kernels::TokenSource& keys() const { return keys_; }
  const std::vector<ObservedSequence>& sequences() const { return sequences_; }

 private:
  void find_cached_keys(const char* function) {
    keys_ = cached_.emplace(function, call_.q, *call_.cache, call_.sequences, options()).job({}).k;
    for (const SequenceId id : call_.sequences) held_keys_.push_back(call_.cache->length(id));
    extents_ =
        check_attention(function, call_.q, as_if_unpaged(keys_.rows, held_keys_), {}, options(), held_keys_.data());
    if (options().window == Window{}) extents_.window = &call_.cache->options().window;
  }

  void place_sequences() {
    Index next_query = 0, next_key = 0;
    for (Index index = 0; index < extents_.sequences; ++index) {
      const Pattern pattern(options(), extents_, index);
      ObservedSequence sequence{index,      index,      pattern,
                                {index, 0}, {index, 0}, pattern.position(0) - pattern.keys().begin};
      if (options().packed) {
        sequence.queries = {0, std::exchange(next_query, next_query + pattern.queries())};
        if (call_.k) sequence.keys = {0, std::exchange(next_key, next_key + pattern.keys().end)};
      }
      if (call_.cache) sequence.id = static_cast<Index>(call_.sequences.data()[index]);
      if (call_.kind == AttentionKind::cross) {
        const Index past = call_.cache ? call_.cache->length(SequenceId{sequence.id}) - pattern.queries() : 0;
        sequence.first_row = past - (index < std::ssize(call_.query_starts) ? call_.query_starts.data()[index] : 0);
      }
      sequences_.push_back(sequence);
    }
  }

  const AttentionCall& call_;
  std::optional<CacheCall<float>> cached_;  // owns the table of pages
  std::vector<Index> held_keys_;
  kernels::TokenSource keys_;
  Extents extents_;
  std::vector<ObservedSequence> sequences_;
};

}  // namespace attile::detail::inline ATTILE_BUILD
