// StackCache: a KVCache for each layer of a stack, kept in step.
#pragma once

#include "attile/cache/kv_cache.hpp"

namespace attile {

/// Each call is KVCache's, on every layer.
class StackCache {
 public:
  std::vector<KVCache> layers;

  SequenceId add_sequence() {
    return add_to_each([](KVCache& layer) { return layer.add_sequence(); });
  }
  SequenceId fork(SequenceId parent) {
    return add_to_each([&](KVCache& layer) { return layer.fork(parent); });
  }
  void remove(SequenceId id) {
    for (KVCache& layer : layers) layer.remove(id);
  }
  /// Sliding layers go first, since only they can find that the tokens are gone.
  void truncate(SequenceId id, Index length) {
    for (const bool slides : {true, false}) {
      for (KVCache& layer : layers) {
        if ((layer.options().window != Window{}) == slides) layer.truncate(id, length);
      }
    }
  }
  Index length(SequenceId id) const { return layers.at(0).length(id); }
  Index bytes_in_use() const {
    Index bytes = 0;
    for (const KVCache& layer : layers) bytes += layer.bytes_in_use();
    return bytes;
  }

 private:
  /// If memory runs out midway, the earlier layers give the id back, or each later one would differ between layers.
  template <class Add>
  SequenceId add_to_each(const Add& add) {
    SequenceId id{};
    std::size_t done = 0;
    try {
      for (; done < layers.size(); ++done) id = add(layers[done]);
    } catch (...) {
      for (KVCache& layer : std::span(layers).first(done)) {
        layer.remove(id);
        book_of(layer).next_id = id;
      }
      throw;
    }
    return id;
  }
};

}  // namespace attile
