// The next block of keys or values. Rows are pointed to where they lie if a kernel can read them there; pages, odd
// strides, half types and encodings are looked up or converted into scratch, once for all the rows of a task.
#pragma once

#include "attile/kernels/attention/loops.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

/// Keys are numbered within their block throughout.
template <class Real>
class BlockSource {
 public:
  /// A block as an operand of a Product: element i of a key is at(key)[i].
  struct Matrix {
    const Real* origin;
    Index first, step;

    const Real* at(Index key) const { return origin + (key - first) * step; }
  };

  /// A source that is not dense rows of loops.stored, which is then Real, is converted.
  ATTILE_NOINLINE BlockSource(const TokenSource& source, const Task<Real>& task, const Loops<Real>& loops,
                              const typename Workspace<Real>::Block& memory)
      : source_(source),
        loops_(loops),
        memory_(memory),
        at_(task.sequence->keys),
        head_(task.kv_head),
        row_bytes_(source.dim() * size_in_bytes(loops.stored)),
        scratch_step_(whole_vectors(source.dim())),
        converts_(source.int8_loops || source.rows.type != loops.stored || !source.rows.has_dense_rows()),
        shared_(task.panels.size() > 1) {}

  Index dim() const { return source_.dim(); }

  /// Finds the block after this one, of which `keys` are needed, and queues it for prefetching.
  ATTILE_NOINLINE void look_ahead(Index block, KeySet keys, Prefetcher& prefetcher) {
    Located& next = located_[1 - current_];
    const Range span = next.span = detail::span_of(keys);
    const Index step = source_.rows.strides[2];
    for (Index key = span.begin; key < span.end;) {
      const Index count = std::min(span.end - key, source_.tokens_from(block + key));
      if (count == span.size() || (keys & detail::key_set({key, key + count}, 0))) {
        std::byte* const first = source_.token(at_, head_, block + key);
        loops_.rows.point(next.starts + key, first, step, count);
        prefetcher.add(first, step, count, source_.dense_bytes());
      } else {
        loops_.rows.point(next.starts + key, next.starts[key - 1], 0, count);  // its page may be gone
      }
      next.evenly_spaced = key == span.begin;
      key += count;
    }
    if (loops_.paired && span.begin % 2 != 0) {  // pairs start at even keys; the spare one is hidden
      next.starts[--next.span.begin] = next.starts[span.begin];
      next.evenly_spaced = false;
    }
  }

  /// Moves on to the block that look_ahead found.
  void advance() {
    current_ = 1 - current_;
    step_ = source_.rows.strides[2];
    is_padded_ = is_staged_ = false;
    checked_ = unclean_ = 0;
  }

  /// For each key, a dense row of loops.stored, padded with zeros to a multiple of `load_bytes`.
  /// Keys in the same vector as a real one can be read too.
  std::byte* const* rows(Index load_bytes) {
    read();
    if (!is_padded_ && (row_bytes_ & (load_bytes - 1)) != 0) copy_to_scratch();
    return rows_as_they_are();
  }

  /// Whether the block is in 8 bits and nothing has yet needed it decoded.
  bool is_encoded() const { return source_.int8_loops && !is_padded_; }

  ATTILE_NOINLINE std::byte* const* rows_as_they_are() {
    Located& block = located_[current_];
    const auto [begin, end] = block.span;
    for (Index key = begin & -loops_.lanes(); key < begin; ++key) block.starts[key] = block.starts[begin];
    loops_.rows.point(block.starts + end, block.starts[end - 1], 0, loops_.rows.padded(end) - end);
    return block.starts;
  }

  /// The block in Real; if asked, with rows of whole vectors.
  ATTILE_NOINLINE Matrix reals(bool in_whole_vectors = false) {
    if (is_staged_) return staged();
    read();
    const bool long_enough = !in_whole_vectors || is_padded_ || loops_.rows.padded(source_.dim()) == source_.dim();
    if (loops_.stored == element_type_of<Real> && long_enough && can_stay()) return in_place();
    is_staged_ = true;
    loops_.rows.read(list(), memory_.staged, scratch_step_);
    return staged();
  }

  /// bf16 keys, where each Real is two neighbouring dims.
  Matrix dim_pairs() {
    if (!is_padded_ && (!can_stay() || dim() % 2 != 0)) copy_to_scratch();
    return in_place();
  }

  /// bf16 values, where each Real is one dim of an even key and of the next. Its rows count such pairs.
  Matrix key_pairs(Prefetcher* prefetcher) {
    if (!std::exchange(is_staged_, true)) loops_.interleave_rows(list(), memory_.staged, scratch_step_, prefetcher);
    return {memory_.staged, located_[current_].span.begin / 2, scratch_step_};
  }

  /// Zero weight times NaN is NaN, so before a product over keys that some rows must not see, their NaN and inf are
  /// replaced by zeros. restore() then gives them to the rows that do see them.
  void clean(KeySet suspects) {
    if (suspects & ~checked_) clean_unchecked(suspects & ~checked_);
  }
  KeySet unclean() const { return unclean_; }

  /// Adds what clean() took out of one key to one row's sums, which are `step` apart.
  ATTILE_COLD void restore(Index key, Real weight, Real* sums, Index step) const {
    const Index bytes = size_in_bytes(loops_.stored);
    for (Index i = 0; i < source_.dim(); ++i) {
      Real value = 0;
      detail::read_elements(originals_[key] + i * bytes, loops_.stored, bytes, 1, &value);
      if (!detail::is_finite(value)) sums[i * step] += weight * value;
    }
  }

 private:
  struct Located {
    std::byte* starts[tile_keys];
    Range span;
    bool evenly_spaced;
  };

  RowList list() const {
    const Located& block = located_[current_];
    return {block.starts + block.span.begin, block.span.size(), source_.dim(), size_in_bytes(loops_.stored),
            loops_.stored};
  }

  /// Far-apart rows fall into few cache sets, so those that several panels read are worth a copy.
  bool can_stay() const {
    return located_[current_].evenly_spaced && step_ % Index{sizeof(Real)} == 0 &&
           (is_padded_ || !shared_ || step_ == row_bytes_);
  }
  Matrix staged() const { return {memory_.staged, located_[current_].span.begin, scratch_step_}; }
  Matrix in_place() const {
    const Located& block = located_[current_];
    return {reinterpret_cast<const Real*>(block.starts[block.span.begin]), block.span.begin,
            step_ / Index{sizeof(Real)}};
  }

  Located& read() {
    if (converts_ && !is_padded_) convert_to_scratch();
    return located_[current_];
  }

  ATTILE_NOINLINE void convert_to_scratch() {
    RowList from = list();
    from.type = source_.rows.type;
    from.step = source_.rows.strides[3];
    if (source_.int8_loops) {
      source_.int8_loops->decode(from.starts, from.count, source_.int8, reinterpret_cast<float*>(memory_.converted),
                                 scratch_step_);
    } else {
      loops_.rows.read(from, memory_.converted, scratch_step_);
    }
    point_to_scratch(scratch_step_ * Index{sizeof(Real)});
  }

  ATTILE_NOINLINE void copy_to_scratch() {
    const Index step = detail::round_up(row_bytes_, detail::cache_line);
    loops_.copy_rows(list(), reinterpret_cast<std::byte*>(memory_.converted), step);
    point_to_scratch(step);
  }

  void point_to_scratch(Index step) {
    Located& block = located_[current_];
    step_ = step;
    loops_.rows.point(block.starts + block.span.begin, reinterpret_cast<std::byte*>(memory_.converted), step,
                      block.span.size());
    block.evenly_spaced = is_padded_ = true;
  }

  ATTILE_NOINLINE void clean_unchecked(KeySet suspects) {
    Located& block = read();
    checked_ |= suspects;
    suspects &= detail::key_set(block.span, 0);
    if (!loops_.any_not_finite(block.starts, suspects, row_bytes_, loops_.stored)) return;
    for (; suspects; suspects &= suspects - 1) {
      const int key = std::countr_zero(suspects);
      if (!loops_.any_not_finite(block.starts, KeySet{1} << key, row_bytes_, loops_.stored)) continue;
      unclean_ |= KeySet{1} << key;
      auto* copy = reinterpret_cast<std::byte*>(memory_.cleaned + key * scratch_step_);
      loops_.copy_rows({block.starts + key, 1, source_.dim(), 0, loops_.stored}, copy, 0);
      detail::zero_not_finite(copy, row_bytes_, loops_.stored);
      originals_[key] = std::exchange(block.starts[key], copy);
      block.evenly_spaced = is_staged_ = false;
    }
  }

  const TokenSource& source_;
  const Loops<Real>& loops_;
  const typename Workspace<Real>::Block& memory_;
  Placement at_;
  Index head_, row_bytes_, scratch_step_;
  bool converts_, shared_;

  Located located_[2];  // this block and the next
  int current_ = 0;
  Index step_ = 0;  // bytes between this block's rows, if they are evenly spaced
  bool is_padded_ = false, is_staged_ = false;
  KeySet checked_ = 0, unclean_ = 0;
  const std::byte* originals_[block_keys];
};

}  // namespace attile::kernels::inline ATTILE_BUILD
