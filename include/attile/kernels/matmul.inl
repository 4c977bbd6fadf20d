// b's columns go in the lanes. For each slice of the depth, b is packed once into panels that stay in L2, and a strip
// of a, read where it lies if it can be, stays in L1 while they pass. The sums wait in scratch until the last slice.

/// Turns lines of floats into half as many, each of whose floats holds two lines' bf16.
template <class Real>
ATTILE_INLINE void pair_lines([[maybe_unused]] Real* lines, [[maybe_unused]] Index count,
                              [[maybe_unused]] Index width) {
  if constexpr (can_pair<Real>) {
    for (Index pair = 0; pair < count / 2; ++pair) {
      for (Real *line = lines + 2 * pair * width, *end = line + width; line < end; line += lanes<Real>) {
        store(line - pair * width, round_pairs(load(line), load(line + width)));
      }
    }
  }
}

/// The panel at column c starts at to + c * b.rows. With `paired`, each float holds two rows' bf16.
template <class Real>
void pack_panels(const Plane& b, Real* to, bool paired) {
  const Index band = b.has_dense_rows() ? 16 : b.rows;  // so that reading follows b's own order
  for (Index top = 0; top < b.rows; top += band) {
    for (Index left = 0, width = 0; left < b.columns; left += width) {
      width = next_panel_vectors(isa, padded<Real>(b.columns - left) / lanes<Real>) * lanes<Real>;
      const Plane part = b.block(top, left, band, width);
      Real* const panel = to + left * b.rows;
      Real* const lines = panel + (paired ? top / 2 : top) * width;
      read_plane(part, lines, width);
      if (paired) pair_lines(lines, part.rows, width);
    }
  }
}

/// Points the product at a strip of a: in place where its rows run along the depth, and else at a converted copy.
template <class Real>
ATTILE_INLINE void source_strip(const Plane& a, bool paired, const detail::ProductScratch<Real>& scratch,
                                Product<Real>& product) {
  product.rows = a.rows;
  product.depth = paired ? a.columns / 2 : a.columns;
  product.a = scratch.a;
  if ((paired || a.holds<Real>()) && a.has_dense_rows()) {
    product.a = reinterpret_cast<const Real*>(a.data);
    product.a_row = a.row_step / Index{sizeof(Real)};
    product.a_step = 1;
  } else if (a.row_step == a.element_bytes) {
    product.a_row = 1;
    product.a_step = scratch.strip;
    read_plane(a.transposed(), scratch.a, product.a_step);
    if (paired) pair_lines(scratch.a, a.columns, product.a_step);
  } else {
    product.a_row = scratch.a_step;
    product.a_step = 1;
    read_plane(a, scratch.a, product.a_row);
  }
}

/// Queues share `index` of `shares` of a plane that is needed next: its runs are too short for the CPU to foresee.
inline void request(Prefetcher& prefetcher, const Plane& next, Index index = 0, Index shares = 1) {
  const Plane plane = next.has_dense_rows() ? next : next.transposed();
  const Index first = plane.rows * index / shares, count = plane.rows * (index + 1) / shares - first;
  if (plane.has_dense_rows())
    prefetcher.add(plane.row(first), plane.row_step, count, plane.columns * plane.element_bytes);
}

/// Writes a strip of finished sums. The copy of a, which is wider and no longer needed, holds what they are added to.
template <class Real>
void write_sums(Real* sums, const Plane& out, bool adds, const detail::ProductScratch<Real> scratch) {
  if (adds) read_plane(out, scratch.a, scratch.a_step);
  for (Index row = 0; adds && row < out.rows; ++row) {
    Real* const line = sums + row * scratch.sum_step;
    for (Index i = 0; i < out.columns; i += lanes<Real>)
      store(line + i, load(line + i) + load(scratch.a + row * scratch.a_step + i));
  }
  write_plane(sums, scratch.sum_step, out);
}

template <class Real>
void multiply_panels(const detail::ProductBlock& block, const detail::ProductScratch<Real>& scratch) {
  const Index rows = block.a.rows, depth = block.a.columns, columns = block.b.columns;
  const Index slice = block.blocking.depth, strip = scratch.strip;
  const Index panels = detail::ceil_div(columns, tile.vectors * lanes<Real>);
  const bool paired = has_bf16_dot(isa) && block.a.template holds<bf16>() &&
                      (block.b.template holds<bf16>() || block.blocking.may_round_b) &&
                      (block.a.has_dense_rows() ? block.a.row_step % 4 == 0 : block.a.row_step == 2) && depth % 2 == 0;
  constexpr Index tick_steps = 64;
  Prefetcher prefetcher(scratch.runs, scratch.most_runs);
  for (Index k = 0; k < depth; k += slice) {
    const Plane b = block.b.block(k, 0, slice, columns);
    const bool is_last = k + slice >= depth;
    pack_panels(b, scratch.b, paired);
    for (Index top = 0; top < rows; top += strip) {
      Real* const sums = scratch.sums + (depth > slice ? top * scratch.sum_step : 0);
      Product<Real> product{0, 0, nullptr, 0, 0, sums, scratch.sum_step, k > 0 ? ones<Real>.data() : nullptr};
      source_strip(block.a.block(top, k, strip, slice), paired, scratch, product);
      prefetcher.clear();
      if (top + strip < rows) request(prefetcher, block.a.block(top + strip, k, strip, slice));
      if (!is_last)
        request(prefetcher, block.b.block(k + slice, 0, slice, columns), top / strip, detail::ceil_div(rows, strip));
      const Index tiles = panels * detail::ceil_div(product.rows, tile.rows);
      prefetcher.spread(8, tiles * detail::ceil_div(product.depth, tick_steps), tick_steps);
      product.prefetcher = &prefetcher;
      for (Index left = 0, vectors = 0; left < columns; left += vectors * lanes<Real>) {
        vectors = next_panel_vectors(isa, padded<Real>(columns - left) / lanes<Real>);
        const Lines<Real> panel{scratch.b + left * b.rows, vectors * lanes<Real>};
        product.c = sums + left;
        paired ? multiply<can_pair<Real>>(product, panel, vectors) : multiply(product, panel, vectors);
      }
      if (is_last) write_sums(sums, block.out.block(top, 0, strip, columns), block.adds, scratch);
    }
  }
}

// With few rows of a, reading b is all the work. It is read once, where it lies, and widened in registers.

/// b's rows are dense: Count of them, from `first`, are weighted and added to each row of the sums.
/// This takes `Vectors` vectors of columns at a time from `left`, while there are as many, and returns where it stops.
template <class T, Index Count, Index Vectors, class Real>
ATTILE_INLINE Index add_columns(Index rows, const Plane b, Index first, Index left,
                                const detail::ProductScratch<Real> scratch) {
  constexpr Index width = lanes<Real>;
  for (; left + (Vectors > 1 ? Vectors * width : 1) <= b.columns; left += Vectors * width) {
    Vec<Real> values[Count][Vectors];
    ATTILE_UNROLL
    for (Index i = 0; i < Count * Vectors; ++i) {
      const Index column = left + i % Vectors * width;
      const T* const from = reinterpret_cast<const T*>(b.row(first + i / Vectors)) + column;
      values[i / Vectors][i % Vectors] = Vectors > 1 ? load(from) : load(from, b.columns - column);
    }
    for (Index row = 0; row < rows; ++row) {
      const Real* weights = scratch.a + row * scratch.a_step + first;
      Real* sums = scratch.sums + row * scratch.sum_step + left;
      Vec<Real> sum[Vectors];
      // Between the sums, these columns of the next Count rows are requested. With few sums, the CPU keeps up alone.
      for (Index i = row; i < Count && rows > 2; i += rows) {
        ATTILE_UNROLL
        for (Index v = 0; v < Vectors; ++v)
          prefetch_ahead_of(b.row(first + i), Count * b.row_step + (left + v * width) * Index{sizeof(T)});
      }
      ATTILE_UNROLL
      for (Index i = 0; i < Count * Vectors; ++i) {
        const Vec<Real> weight = splat(weights[i / Vectors]), value = values[i / Vectors][i % Vectors];
        sum[i % Vectors] = i < Vectors ? weight * value : multiply_add(weight, value, sum[i % Vectors]);
      }
      ATTILE_UNROLL
      for (Index i = 0; i < Vectors; ++i) store(sums + i * width, load(sums + i * width) + sum[i]);
    }
  }
  return left;
}

template <class T, Index Count, class Real>
ATTILE_INLINE void add_by_rows(Index rows, const Plane b, Index first, const detail::ProductScratch<Real> scratch) {
  constexpr Index together = tile.vector_bytes == 64 && Count > 1 ? 3 : 1;  // as the registers allow
  for (; first + Count <= b.rows; first += Count) {
    const Index done = add_columns<T, Count, together>(rows, b, first, 0, scratch);
    if constexpr (together > 1) add_columns<T, Count, 1>(rows, b, first, done, scratch);
  }
}

template <class T, class Real>
ATTILE_NOINLINE void multiply_few_rows(const detail::ProductBlock& block, const detail::ProductScratch<Real>& scratch) {
  const Index rows = block.a.rows, slice = block.blocking.depth;
  for (Index k = 0; k < block.a.columns; k += slice) {
    const Plane b = block.b.block(k, 0, slice, block.b.columns);
    read_plane(block.a.block(0, k, rows, slice), scratch.a, scratch.a_step);
    if (block.blocking.method == detail::ProductMethod::by_columns) {
      dot_rows_of<T, Real>({scratch.a, scratch.a_step}, rows, b.transposed(), {scratch.sums, scratch.sum_step},
                           scratch.b);
    } else {
      add_by_rows<T, 8>(rows, b, 0, scratch);
      add_by_rows<T, 1>(rows, b, b.rows & -8, scratch);
    }
  }
}

template <class Real>
void multiply_block(const detail::ProductBlock& block, std::byte* memory) {
  detail::Arena arena(memory);
  const detail::ProductScratch<Real> scratch(arena, block.blocking);
  const Index depth = block.a.columns;
  if (depth > 0 && block.blocking.method == detail::ProductMethod::panels) return multiply_panels(block, scratch);

  std::memset(scratch.sums, 0, static_cast<std::size_t>(block.a.rows * scratch.sum_step) * sizeof(Real));
  if (block.b.template holds<Real>()) multiply_few_rows<Real>(block, scratch);
  if constexpr (std::is_same_v<Real, float>) {
    if (block.b.template holds<bf16>()) multiply_few_rows<bf16>(block, scratch);
    if (block.b.template holds<f16>()) multiply_few_rows<f16>(block, scratch);
  }
  for (Index top = 0; top < block.out.rows; top += scratch.strip) {
    write_sums(scratch.sums + top * scratch.sum_step, block.out.block(top, 0, scratch.strip, block.out.columns),
               block.adds, scratch);
  }
}
