// Which keys of a block each row of a panel sees: the pattern, the block mask, the mask and the bias's -inf, as one
// word a row. Hidden blocks are skipped on it, edges are clipped to it, and scores are masked by it.

/// The keys that some rows see, and those that they all do.
struct Seen {
  KeySet by_some = 0, by_all = ~KeySet{0};
};

/// Bit i is set where the ith of `count` booleans is true.
ATTILE_NOINLINE inline KeySet read_mask(const std::byte* mask, Index step, Index count) {
  KeySet bits = 0;
  Index i = 0;
  if (step == 1) {
    for (; i + tile.vector_bytes <= count; i += tile.vector_bytes) bits |= true_bytes(mask + i) << i;
    if (i == count) return bits;
    const Floats tail = load_bytes(mask + i, count - i);
    return bits | true_bytes(&tail) << i;
  }
  for (; i < count; ++i) bits |= KeySet{mask[i * step] != std::byte{0}} << i;
  return bits;
}

template <class Real>
class Visibility {
 public:
  Visibility(const Job& job, const Task<Real>& task, const QueryRows<Real>& rows, const Workspace<Real>& memory)
      : options_(*job.options),
        pattern_(task.sequence->pattern),
        rows_(rows),
        converted_bias_(memory.bias),
        has_arrays_(options_.mask || options_.bias || options_.block_mask) {}

  /// Looks at up to a panel of rows, and the block that starts at key `block`. False if they see none of it.
  ATTILE_INLINE bool find(Range rows, Index block) {
    const Range queries = rows_.queries_of(rows);
    first_row_ = rows.begin;
    row_count_ = rows.size();
    common_ = pattern_.seen_by_some(queries, block);
    is_uniform_ = !has_arrays_ && common_ == pattern_.seen_by_all(queries, block);
    return common_ && (is_uniform_ || find_for_each_row(queries, block));
  }

  /// Whether every row sees the same keys, as they do in most blocks.
  bool is_uniform() const { return is_uniform_; }

  ATTILE_INLINE Seen seen_by(Range rows) const { return is_uniform_ ? Seen{common_, common_} : combine(rows); }

  KeySet seen_by(Index row) const { return is_uniform_ ? common_ : sets_[row - first_row_]; }

  void hide(Index row, KeySet keys) {
    if (!(keys & seen_by(row))) return;
    if (std::exchange(is_uniform_, false)) std::fill_n(sets_, row_count_, common_);
    sets_[row - first_row_] &= ~keys;
  }

  /// Whether the bias holds anything but 0 and -inf here, and where a row's is, in Real, from the block's first key.
  bool bias_adds() const { return bias_adds_; }
  const Real* bias_of(Index row) const { return reinterpret_cast<const Real*>(bias_rows_[row - first_row_]); }

 private:
  ATTILE_NOINLINE Seen combine(Range rows) const {
    Seen seen;
    for (Index row = rows.begin - first_row_; row < rows.end - first_row_; ++row) {
      seen.by_some |= sets_[row];
      seen.by_all &= sets_[row];
    }
    return seen;
  }

  ATTILE_NOINLINE bool find_for_each_row(Range queries, Index block) {
    const BlockMask& blocks = options_.block_mask;
    const Index sequence = pattern_.sequence();
    const Index key_block = block / block_keys;
    if (blocks && blocks.bounds(sequence, rows_.heads, queries, {key_block, key_block + 1}).empty()) return false;
    const std::int32_t* query = rows_.query + first_row_;
    const std::int32_t* head = rows_.head + first_row_;
    const detail::Pattern pattern = pattern_;  // a copy, which the stores below cannot alias
    const bool same = common_ == pattern.seen_by_all(queries, block);
    for (Index row = 0, end = row_count_; row < end; ++row)
      sets_[row] = same ? common_ : pattern.seen_by(query[row], block);
    if (blocks) {
      for (Index row = 0; row < row_count_; ++row)
        sets_[row] &= blocks.visible(sequence, head[row], query[row], key_block);
    }
    if (options_.mask) apply_mask(block);
    if (options_.bias) apply_bias(block);
    const Seen seen = combine({first_row_, first_row_ + row_count_});
    common_ = seen.by_some;
    is_uniform_ = seen.by_some == seen.by_all;
    return common_ != 0;
  }

  /// Where each row's entry for a key is, in a mask or bias. The next block's entries are requested on the way.
  ATTILE_NOINLINE void locate(const AnyView& array, Index key, std::byte** starts) const {
    std::byte* const base = array.row(pattern_.sequence(), 0, 0) + key * array.strides[3];
    const Index head_step = array.strides[1];
    const Index query_step = array.strides[2];
    const bool has_next = array.strides[3] == array.element_bytes && key + block_keys < array.shape[3];
    const Index block_bytes = has_next && query_step > detail::cache_line ? block_keys * array.element_bytes : 0;
    for (Index row = 0, end = row_count_; row < end; ++row) {
      starts[row] = base + rows_.head[first_row_ + row] * head_step + rows_.query[first_row_ + row] * query_step;
      for (Index i = 0; i < block_bytes; i += detail::cache_line) detail::prefetch(starts[row] + block_bytes + i);
    }
  }

  void apply_mask(Index block) {
    const AnyView& mask = options_.mask.any_view();
    const Range span = detail::span_of(common_);
    std::byte* starts[max_panel_rows];
    locate(mask, block + span.begin, starts);
    KeySet allowed = 0;
    for (Index row = 0; row < row_count_; ++row) {
      if (row == 0 || starts[row] != starts[row - 1])
        allowed = read_mask(starts[row], mask.strides[3], span.size()) << span.begin;
      sets_[row] &= allowed;
    }
  }

  void apply_bias(Index block) {
    const AnyView& bias = options_.bias.any_view();
    const Index keys = detail::span_of(common_).end;
    locate(bias, block, bias_rows_);
    if (bias.type != element_type_of<Real> || bias.strides[3] != Index{sizeof(Real)}) {
      read_rows({bias_rows_, row_count_, keys, bias.strides[3], bias.type}, converted_bias_, tile_keys);
      for (Index row = 0; row < row_count_; ++row)
        bias_rows_[row] = reinterpret_cast<std::byte*>(converted_bias_ + row * tile_keys);
    }
    Bits<Real> added{};
    KeySet allowed = 0;
    for (Index row = 0; row < row_count_; ++row) {
      if (row == 0 || bias_rows_[row] != bias_rows_[row - 1]) {
        allowed = 0;
        for (Index key = 0; key < keys; key += lanes<Real>) {
          const auto bits = Bits<Real>(load(reinterpret_cast<const Real*>(bias_rows_[row]) + key, keys - key));
          allowed |= unequal_lanes(bits, minus_infinity_bits<Real>()) << key;
          added = bits == minus_infinity_bits<Real>() ? added : added | bits;
        }
      }
      sets_[row] &= allowed;
    }
    bias_adds_ = any(added & ~sign_bit<Real>);
  }

  const Options& options_;
  const detail::Pattern& pattern_;
  const QueryRows<Real>& rows_;
  Real* converted_bias_;
  bool has_arrays_;

  Index first_row_ = 0, row_count_ = 0;
  bool is_uniform_ = true, bias_adds_ = false;
  KeySet common_ = 0;  // the keys that some row sees
  KeySet sets_[max_panel_rows];
  std::byte* bias_rows_[max_panel_rows];
};
