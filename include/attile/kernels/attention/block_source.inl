// The next block of keys or values. Rows are pointed to where they lie if a kernel can read them there; pages, odd
// strides, half types and encodings are looked up or converted into scratch, once for all the rows of a task.

/// Requests a list of rows from memory, spread evenly over a known number of ticks.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(std::byte* const* rows, Index count, Index row_bytes, Index ticks)
      : next_(rows), end_(rows + count), row_bytes_(row_bytes), rate_(count * unit / std::max<Index>(ticks, 1) + 1) {}

  ATTILE_INLINE void tick() {
    for (credit_ += rate_; credit_ >= unit && next_ != end_; credit_ -= unit, ++next_) {
      for (Index offset = 0; offset < row_bytes_; offset += detail::cache_line) detail::prefetch(*next_ + offset);
    }
  }

 private:
  static constexpr Index unit = 1 << 12;
  std::byte* const* next_ = nullptr;
  std::byte* const* end_ = nullptr;
  Index row_bytes_ = 0, rate_ = 0, credit_ = 0;
};

/// Keys are numbered within their block throughout.
template <class Real>
class BlockSource {
 public:
  /// A block as the A of a Product: element [key][i] is at origin[(key - first) * step + i].
  struct Matrix {
    const Real* origin;
    Index first, step;

    const Real* at(Index key) const { return origin + (key - first) * step; }
  };

  /// `in_place` is the type that rows are kept in; a source of any other type, which is then Real, is converted.
  BlockSource(const TokenSource& source, const Task<Real>& task, ElementType in_place,
              const typename Workspace<Real>::Block& memory)
      : source_(source),
        at_(task.sequence->keys),
        head_(task.kv_head),
        type_(in_place),
        memory_(memory),
        row_bytes_(source.dim() * size_in_bytes(in_place)),
        scratch_step_(padded_dim(source.dim())),
        shared_(task.panels.size() > 1) {}

  /// Finds the block after this one, so that it can be prefetched. No keys means that there is none.
  ATTILE_NOINLINE void look_ahead(Index block, KeySet keys) {
    Located& next = located_[1 - current_];
    next.span = {};
    if (!keys) return;
    next.span = detail::span_of(keys);
    const AnyView& array = source_.rows;
    const Index step = array.strides[2];
    next.evenly_spaced = true;
    if (!source_.table) {
      next.span.begin &= ~Index{1};  // pairs start at even keys
      point(next, next.span, array.row(at_.batch, head_, at_.token + block + next.span.begin), step);
    } else {
      const Index page_keys = array.shape[2];
      for (Index key = next.span.begin, page = (block + key) / page_keys; key < next.span.end; ++page) {
        const Range run{key, std::min(next.span.end, (page + 1) * page_keys - block)};
        if (keys & detail::key_set(run, 0)) {
          point(next, run, array.row(source_.table->page_of(at_.batch, page), head_, block + key - page * page_keys),
                step);
        } else {
          point(next, run, next.starts[key - 1], 0);  // its page may be gone
        }
        next.evenly_spaced = key == next.span.begin && key % 2 == 0;
        key = run.end;
      }
      if (next.span.begin % 2 != 0) next.starts[next.span.begin - 1] = next.starts[next.span.begin];
      next.span.begin &= ~Index{1};
    }
  }

  Prefetcher prefetcher(Index ticks) const {
    const Located& next = located_[1 - current_];
    const Index dense_bytes = source_.rows.has_dense_rows() ? source_.dim() * source_.rows.element_bytes : 0;
    return {next.starts + next.span.begin, next.span.size(), source_.decode ? source_.encoded_bytes : dense_bytes,
            ticks};
  }

  /// Moves on to the block that look_ahead found.
  void advance() {
    current_ = 1 - current_;
    step_ = source_.rows.strides[2];
    is_read_ = is_padded_ = is_staged_ = false;
    checked_ = unclean_ = 0;
  }

  /// For each key, a dense row of the in-place type, padded with zeros to whole multiples of `load_bytes`.
  /// Keys in the same vector as a real one can be read too.
  ATTILE_NOINLINE std::byte* const* rows(Index load_bytes) {
    Located& block = read();
    if (!is_padded_ && (row_bytes_ & (load_bytes - 1)) != 0) copy_rows();
    for (Index key = block.span.begin & -lanes<Real>; key < block.span.begin; ++key)
      block.starts[key] = block.starts[block.span.begin];
    for (Index key = block.span.end; key < padded<Real>(block.span.end); ++key)
      block.starts[key] = block.starts[block.span.end - 1];
    return block.starts;
  }

  /// The block in Real.
  ATTILE_INLINE Matrix reals() {
    const Located& block = read();
    if (type_ == element_type_of<Real> && can_stay()) return in_place();
    if (!std::exchange(is_staged_, true))
      read_rows(list(block, type_, size_in_bytes(type_)), memory_.staged, scratch_step_);
    return {memory_.staged, block.span.begin, scratch_step_};
  }

  /// bf16 keys, where each Real is two neighbouring dims.
  Matrix dim_pairs() {
    read();
    if (!can_stay()) copy_rows();
    return in_place();
  }

  /// bf16 values, where each Real is one dim of an even key and of the next. Its rows count such pairs.
  Matrix key_pairs() {
    const Located& block = read();
    if (!std::exchange(is_staged_, true)) {
      const Index bytes = row_bytes_;
      constexpr Index half = tile.vector_bytes / 2;
      Real* to = memory_.staged;
      for (Index key = block.span.begin; key < block.span.end; key += 2, to += scratch_step_) {
        const std::byte* even = block.starts[key];
        const std::byte* odd = block.starts[std::min(key + 1, block.span.end - 1)];
        for (Index i = 0; i < bytes; i += half) {
          const Index count = std::min(half, bytes - i);
          store(to + i / 2, interleave(Vec<Real>(load_bytes(even + i, count)), Vec<Real>(load_bytes(odd + i, count))));
        }
      }
    }
    return {memory_.staged, block.span.begin / 2, scratch_step_};
  }

  /// Zero weight times NaN is NaN, so before a product over keys that some rows must not see, their NaN and inf are
  /// replaced by zeros. restore() then gives them to the rows that do see them.
  ATTILE_INLINE void clean(KeySet suspects) {
    suspects &= ~checked_;
    if (suspects) clean_unchecked(suspects);
  }
  KeySet unclean() const { return unclean_; }

  /// Adds what clean() took out of one key to one row's sums, which are `step` apart.
  ATTILE_COLD void restore(Index key, Real* sums, Index step) const {
    const Index bytes = size_in_bytes(type_);
    for (Index i = 0; i < source_.dim(); ++i) {
      Real value = 0;
      detail::read_elements(originals_[key] + i * bytes, type_, bytes, 1, &value);
      if (!detail::is_finite(value)) sums[i * step] += value;
    }
  }

 private:
  struct Located {
    std::byte* starts[block_keys];
    Range span;
    bool evenly_spaced;
  };

  ATTILE_INLINE static void point(Located& block, Range keys, std::byte* first, Index step) {
    for (Index key = keys.begin; key < keys.end; ++key) block.starts[key] = first + (key - keys.begin) * step;
  }

  RowList list(const Located& block, ElementType type, Index step) const {
    return {block.starts + block.span.begin, block.span.size(), source_.dim(), step, type};
  }

  /// Far-apart rows fall into few cache sets, so those that several panels read are worth a copy.
  bool can_stay() const {
    return located_[current_].evenly_spaced && step_ % Index{sizeof(Real)} == 0 &&
           (is_padded_ || !shared_ || step_ == row_bytes_);
  }
  Matrix in_place() const {
    const Located& block = located_[current_];
    return {reinterpret_cast<const Real*>(block.starts[block.span.begin]), block.span.begin,
            step_ / Index{sizeof(Real)}};
  }

  ATTILE_INLINE Located& read() {
    if (!std::exchange(is_read_, true) &&
        (source_.decode || source_.rows.type != type_ || !source_.rows.has_dense_rows()))
      convert();
    return located_[current_];
  }

  ATTILE_NOINLINE void convert() {
    const RowList from = list(located_[current_], source_.rows.type, source_.rows.strides[3]);
    if (source_.decode) {
      source_.decode(from.starts, from.count, from.columns, reinterpret_cast<float*>(memory_.converted), scratch_step_);
    } else {
      read_rows(from, memory_.converted, scratch_step_);
    }
    point_to_scratch(scratch_step_ * Index{sizeof(Real)});
  }

  ATTILE_NOINLINE void copy_rows() {
    const Located& block = located_[current_];
    const Index step = padded<std::byte>(row_bytes_);
    auto* to = reinterpret_cast<std::byte*>(memory_.converted);
    for (Index key = block.span.begin; key < block.span.end; ++key, to += step)
      copy_padded(block.starts[key], row_bytes_, to);
    point_to_scratch(step);
  }

  ATTILE_NOINLINE void point_to_scratch(Index step) {
    Located& block = located_[current_];
    step_ = step;
    point(block, block.span, reinterpret_cast<std::byte*>(memory_.converted), step);
    block.evenly_spaced = is_padded_ = true;
  }

  ATTILE_NOINLINE void clean_unchecked(KeySet suspects) {
    using Bytes = Vector<std::uint64_t, tile.vector_bytes>;
    Located& block = read();
    checked_ |= suspects;
    // Adding 1 to an exponent of all ones carries into the sign, in each element of a 64-bit word at once.
    const auto [exponents, ones_place, signs] = detail::float_fields(type_);
    for (suspects &= detail::key_set(block.span, 0); suspects; suspects &= suspects - 1) {
      const int key = std::countr_zero(suspects);
      const std::byte* row = block.starts[key];
      Bytes carries{};
      for (Index i = 0; i < row_bytes_; i += tile.vector_bytes) {
        const Floats bytes =
            row_bytes_ - i >= tile.vector_bytes ? load_as<Floats>(row + i) : load_bytes(row + i, row_bytes_ - i);
        carries |= (Bytes(bytes) & exponents) + ones_place;
      }
      if (!any(Bits<float>(carries & signs))) continue;
      auto* copy = reinterpret_cast<std::byte*>(memory_.cleaned + key * scratch_step_);
      copy_padded(row, row_bytes_, copy);
      for (Index i = 0; i < row_bytes_; i += tile.vector_bytes) {
        const auto bits = load_as<Bytes>(copy + i);
        const Bytes bad = ((bits & exponents) + ones_place) & signs;
        store(reinterpret_cast<float*>(copy + i),
              Floats(bits & ~(bad | (bad - (bad >> (8 * size_in_bytes(type_) - 1))))));
      }
      originals_[key] = std::exchange(block.starts[key], copy);
      unclean_ |= KeySet{1} << key;
      block.evenly_spaced = is_staged_ = false;
    }
  }

  const TokenSource& source_;
  Placement at_;
  Index head_;
  ElementType type_;
  typename Workspace<Real>::Block memory_;
  Index row_bytes_, scratch_step_;
  bool shared_;

  Located located_[2];  // this block and the next
  int current_ = 0;
  Index step_ = 0;  // bytes between this block's rows, if they are evenly spaced
  bool is_read_ = false, is_padded_ = false, is_staged_ = false;
  KeySet checked_ = 0, unclean_ = 0;
  const std::byte* originals_[block_keys];
};
