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
        row_bytes_(source.dim() * size_in_bytes(loops.stored)),
        scratch_step_(spaced(whole_vectors(source.dim()) * Index{sizeof(Real)}) / Index{sizeof(Real)}),
        converts_(source.int8_loops || source.rows.type != loops.stored || !source.rows.has_dense_rows()),
        shared_(task.panels.size() > 1),
        prefetched_bytes_(task.panels.empty() && !task.is_in_cache ? source.dense_bytes() : 0) {}

  Index dim() const { return source_.dim(); }

  /// Finds the block after this one, of which a task needs `keys`, and queues it if there is a queue.
  ATTILE_NOINLINE void look_ahead(const Task<Real>& task, Index block, KeySet keys, Prefetcher* queue) {
    Located& next = located_[1 - current_];
    const Range span = detail::span_of(keys);
    next.first_key = block;
    const Index step = source_.rows.strides[2];
    KeyRun* run = next.runs();
    for (Index key = span.begin; key < span.end; key = run++->keys.end) {
      const Range part{key, std::min(span.end, key + source_.tokens_from(block + key))};
      if (keys & detail::key_set(part, 0)) {
        *run = {source_.token(task.sequence->keys, task.kv_head, block + key), step, part};
        if (queue) queue->add(run->first, step, part.size(), source_.dense_bytes());
      } else {
        *run = {run[-1].first, 0, part};  // its page may be gone
      }
    }
    const Index spare = loops_.paired && keys ? span.begin % 2 : 0;  // pairs start at even keys; this one is hidden
    if (spare != 0) *run++ = {next.runs()[0].first, 0, {span.begin - 1, span.begin}};
    next.span = {span.begin - spare, span.end};
    next.count = run - next.runs();
  }

  /// For one of that block's runs, in a task with no panels to work through a queue.
  RowPrefetcher prefetcher(Index index) const {
    const Located& next = located_[1 - current_];
    if (prefetched_bytes_ == 0 || index >= next.count) return {nullptr, 0, 0, 0};
    return {next.runs()[index].first, next.runs()[index].step, next.runs()[index].keys.size(), prefetched_bytes_};
  }

  /// Moves on to the block that look_ahead found.
  void advance() {
    current_ = 1 - current_;
    is_padded_ = is_staged_ = is_listed_ = is_rounded_ = false;
    checked_ = unclean_ = 0;
  }

  /// Whether the block is in 8 bits and nothing has yet needed it decoded.
  bool is_encoded() const { return source_.int8_loops && !is_padded_; }

  /// How many elements of a row one load takes.
  Index load_elements() const { return loops_.paired ? 2 * loops_.lanes() : loops_.lanes(); }

  /// Readies the block for run_at() as dense rows of loops.stored. If paired, no run parts a pair.
  /// For `whole_loads`, rows that are shorter than a load are padded with zeros.
  void prepare_runs(bool whole_loads) {
    const Located& block = read();
    const bool has_spare = block.runs()[0].keys.begin != block.span.begin;
    const bool is_short = whole_loads && dim() < load_elements();
    if (!is_padded_ && (has_spare || is_short || (block.count > 1 && pages_part_pairs()))) copy_to_scratch();
  }

  /// As many of these keys, from the first, as lie in one page. A sum over them must not depend on whether the block
  /// happened to be copied, so a copy is cut at the same keys.
  KeyRun run_at(Range keys) const {
    const Located& block = located_[current_];
    const KeyRun* run = block.runs();
    while (run->keys.end <= keys.begin) ++run;
    if (is_padded_ && !pages_part_pairs())
      keys.end = std::min(keys.end, keys.begin + source_.tokens_from(block.first_key + keys.begin));
    return run->within(keys);
  }

  /// The block in Real.
  ATTILE_NOINLINE Matrix reals() {
    if (is_staged_) return staged();
    read();
    if (loops_.stored == element_type_of<Real> && can_stay()) return in_place();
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
  Matrix key_pairs() {
    if (!std::exchange(is_staged_, true)) loops_.interleave_rows(list(), memory_.staged, scratch_step_);
    return {memory_.staged, located_[current_].span.begin / 2, scratch_step_};
  }

  /// The block in 16-bit integers, which takes the place of reals().
  RoundedBlock rounded(IntegerLoops::Rounding round) {
    const RoundedBlock block{memory_.staged, scratch_step_, scales_, located_[current_].span, dim()};
    if (!std::exchange(is_rounded_, true)) {
      const Matrix from = reals();
      round(from.origin, from.step, block);
    }
    return block;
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
      detail::read_elements(original(key) + i * bytes, loops_.stored, bytes, 1, &value);
      if (!detail::is_finite(value)) sums[i * step] += weight * value;
    }
  }

 private:
  struct Located {
    Range span;
    Index first_key;
    Index count;  ///< of runs
    Unwritten<KeyRun, block_keys> storage;

    KeyRun* runs() { return storage.items; }
    const KeyRun* runs() const { return storage.items; }
  };

  /// Where each row is. Only conversions, copies and checks need that, so it is worked out when they ask.
  ATTILE_NOINLINE RowList list() {
    const Located& block = located_[current_];
    for (Index i = 0; !is_listed_ && i < block.count; ++i) {
      const KeyRun& run = block.runs()[i];
      if (run.keys.size() == 1) starts_[run.keys.begin] = run.first;  // which spares the rows after it
      if (run.keys.size() > 1) loops_.rows.point(starts_ + run.keys.begin, run.first, run.step, run.keys.size());
    }
    is_listed_ = true;
    return {starts_ + block.span.begin, block.span.size(), source_.dim(), size_in_bytes(loops_.stored), loops_.stored};
  }

  bool pages_part_pairs() const { return loops_.paired && source_.table && source_.rows.shape[2] % 2 != 0; }

  /// Far-apart rows fall into few cache sets, so those that several panels read are worth a copy.
  bool can_stay() const {
    const Index step = located_[current_].runs()[0].step;
    return located_[current_].count == 1 && step % Index{sizeof(Real)} == 0 &&
           (is_padded_ || !shared_ || step == row_bytes_);
  }
  /// Some steps put a block's rows in fewer sets of the L1 cache than can hold them. Scratch adds a line to those,
  /// for which a block's spare rows leave room.
  static_assert((tile_keys - block_keys) * 1024 >= block_keys * detail::cache_line);
  static Index spaced(Index step) { return step % 1024 == 0 && step != 0 ? step + detail::cache_line : step; }
  Matrix staged() const { return {memory_.staged, located_[current_].span.begin, scratch_step_}; }
  Matrix in_place() const {
    const KeyRun& run = located_[current_].runs()[0];
    return {reinterpret_cast<const Real*>(run.first), run.keys.begin, run.step / Index{sizeof(Real)}};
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
    const Index step = spaced(detail::round_up(row_bytes_, detail::cache_line));
    loops_.copy_rows(list(), reinterpret_cast<std::byte*>(memory_.converted), step);
    point_to_scratch(step);
  }

  void point_to_scratch(Index step) {
    Located& block = located_[current_];
    block.runs()[0] = {reinterpret_cast<std::byte*>(memory_.converted), step, block.span};
    block.count = 1;
    is_padded_ = true;
    is_listed_ = false;
  }

  ATTILE_NOINLINE void clean_unchecked(KeySet suspects) {
    const Located& block = read();
    list();
    checked_ |= suspects;
    suspects &= detail::key_set(block.span, 0);
    if (!loops_.any_not_finite(starts_, suspects, row_bytes_, loops_.stored)) return;
    if (!is_padded_) copy_to_scratch();
    list();
    is_staged_ = is_rounded_ = false;
    for (; suspects; suspects &= suspects - 1) {
      const int key = std::countr_zero(suspects);
      if (!loops_.any_not_finite(starts_, KeySet{1} << key, row_bytes_, loops_.stored)) continue;
      unclean_ |= KeySet{1} << key;
      loops_.copy_rows({starts_ + key, 1, source_.dim(), 0, loops_.stored}, original(key), 0);
      detail::zero_not_finite(starts_[key], row_bytes_, loops_.stored);
    }
  }

  /// Where clean() keeps a row as it was.
  std::byte* original(Index key) const { return reinterpret_cast<std::byte*>(memory_.cleaned + key * scratch_step_); }

  const TokenSource& source_;
  const Loops<Real>& loops_;
  const typename Workspace<Real>::Block& memory_;
  Index row_bytes_, scratch_step_;
  bool converts_, shared_;
  Index prefetched_bytes_;  // of each row

  int current_ = 0;
  bool is_padded_ = false, is_staged_ = false, is_listed_ = false, is_rounded_ = false;
  KeySet checked_ = 0, unclean_ = 0;
  Located located_[2];  // this block and the next
  std::byte* starts_[tile_keys];
  float scales_[block_keys];
};

}  // namespace attile::kernels::inline ATTILE_BUILD
