// Lets a layer change a copy of its caller's options without allocating.
#pragma once

#include "attile/layers/context.hpp"

namespace attile::detail {

/// Lets go of what may own the caller's memory.
inline void release(Options& options) {
  options.mask = {};
  options.block_mask = {};
  options.bias = {};
  options.score_rule = {};
}
inline void release(Context& context) {
  release(context.cross);
  context.observer = nullptr;
}

/// A value that this thread keeps from call to call, so that the vectors in it keep their memory. It holds whatever
/// the last borrower left. Borrowers may nest.
template <class T>
class Spare {
 public:
  Spare() : kept_(shelf() ? std::exchange(shelf(), shelf()->next) : make()) {}
  Spare(const Spare&) = delete;
  Spare& operator=(const Spare&) = delete;
  ~Spare() {
    if constexpr (std::is_same_v<T, Options> || std::is_same_v<T, Context>) release(kept_->value);
    kept_->next = std::exchange(shelf(), kept_);
  }

  T& operator*() const { return kept_->value; }
  T* operator->() const { return &kept_->value; }

 private:
  struct Node {
    T value = {};
    Node* next = nullptr;
  };
  struct Sweeper {
    ~Sweeper() {
      while (shelf()) delete std::exchange(shelf(), shelf()->next);
    }
  };

  /// A bare pointer, since a static object's destructor may call in after this thread's have run.
  static Node*& shelf() {
    thread_local Node* top = nullptr;
    return top;
  }
  static Node* make() {
    thread_local const Sweeper sweeper;
    return new Node;
  }

  Node* kept_;
};

}  // namespace attile::detail
