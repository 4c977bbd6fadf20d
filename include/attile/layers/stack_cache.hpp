// StackCache: a KVCache for each layer of a stack, kept in step.
#pragma once

#include "attile/cache/kv_cache.hpp"

namespace attile {

/// Each call is KVCache's, on every layer.
class StackCache {
 public:
  std::vector<KVCache> layers;

  SequenceId add_sequence() {
    SequenceId id{};
    for (KVCache& layer : layers) id = layer.add_sequence();
    return id;
  }
  SequenceId fork(SequenceId parent) {
    SequenceId id{};
    for (KVCache& layer : layers) id = layer.fork(parent);
    return id;
  }
  void remove(SequenceId id) {
    for (KVCache& layer : layers) layer.remove(id);
  }
  void truncate(SequenceId id, Index length) {
    for (KVCache& layer : layers) layer.truncate(id, length);
  }
  Index length(SequenceId id) const { return layers.at(0).length(id); }
  Index bytes_in_use() const {
    Index bytes = 0;
    for (const KVCache& layer : layers) bytes += layer.bytes_in_use();
    return bytes;
  }
};

}  // namespace attile
