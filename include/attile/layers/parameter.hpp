// Parameter: a layer's matrix or vector, whose element type is chosen at run time.
#pragma once

#include <cmath>
#include <optional>

#include "attile/kernels/elements.hpp"
#include "attile/kernels/plane.hpp"
#include "attile/tensor/arrays.hpp"
#include "attile/tensor/random.hpp"

namespace attile {

/// int8 is for matrices, and keeps a float scale for each row.
enum class Precision : std::uint8_t { float32, float64, bfloat16, float16, int8 };

template <Element T>
inline constexpr auto precision_of = static_cast<Precision>(element_type_of<T>);

/// A layer's last constructor argument: a seed for its weights, or `uninitialized` for shapes with no memory behind
/// them, to be loaded.
class Init {
 public:
  Init(std::uint64_t seed = 0) : seed_(seed) {}
  Init(Uninitialized /*tag*/) {}

  const std::optional<std::uint64_t>& seed() const { return seed_; }
  /// An unrelated seed for each of a layer's parts.
  Init part(Index index) const {
    return seed_ ? Init(detail::mix_bits(*seed_ + 1) + static_cast<std::uint64_t>(index)) : *this;
  }

 private:
  std::optional<std::uint64_t> seed_;
};

/// A value type: copies are deep. Wherever it is seen as a matrix, a vector is one row.
class Parameter {
 public:
  /// An absent one, such as the bias of a layer that has none.
  Parameter() = default;

  /// A matrix of numbers spread evenly over [-bound, bound).
  static Parameter matrix(Index rows, Index columns, double bound, const Init& init) {
    Parameter made({rows, columns}, 2);
    detail::Random random(init.seed().value_or(0));
    if (init.seed())
      made.write_rows(Precision::float32, [&](Index, double* row) {
        for (Index i = 0; i < columns; ++i) row[i] = (2 * random.uniform() - 1) * bound;
      });
    return made;
  }
  /// A vector of one value.
  static Parameter vector(Index size, double value, const Init& init) {
    Parameter made({1, size}, 1);
    if (init.seed()) made.write_rows(Precision::float32, [&](Index, double* row) { std::fill_n(row, size, value); });
    return made;
  }

  explicit operator bool() const { return rank_ > 0; }
  bool has_values() const { return !bytes_.empty(); }
  std::size_t rank() const { return rank_; }
  const Shape<2>& shape() const { return shape_; }
  Index rows() const { return shape_[0]; }
  Index columns() const { return shape_[1]; }
  Precision precision() const { return precision_; }
  Index bytes() const { return bytes_.size() + scales_.size() * Index{sizeof(float)}; }

  /// Takes a copy of an array of this shape, in any layout and element type. A vector asked to be narrower than float
  /// stays float: it is small, and rounding it would only cost accuracy.
  template <Array X>
  void assign(const X& values, std::optional<Precision> precision = {}) {
    static_assert(rank_of<X> == 1 || rank_of<X> == 2, "attile::Parameter::assign: values must have rank 1 or 2");
    const detail::Input<X> input(values);
    auto from = input.view().template with_rank<2>();
    if (rank_ == 1 && from.shape(1) == 1) from = from.transpose();
    if (from.shape() != shape_ || rank_ == 0) {
      detail::fail("Parameter::assign", {"values is ", input.view().shape(), ", but the parameter is ", shape_part()});
    }
    Parameter made(shape_, rank_);  // so that a failure changes nothing, and the values may be this one's own
    switch (allowed(precision.value_or(precision_))) {
      case Precision::float32: detail::copy_elements(made.allocate<float>(), from); break;
      case Precision::float64: detail::copy_elements(made.allocate<double>(), from); break;
      case Precision::bfloat16: detail::copy_elements(made.allocate<bf16>(), from); break;
      case Precision::float16: detail::copy_elements(made.allocate<f16>(), from); break;
      case Precision::int8:
        made.write_rows(Precision::int8, [&](Index row, double* to) {
          detail::copy_elements(View<double, 1>(to, {columns()}), from[row]);
        });
    }
    *this = std::move(made);
  }

  /// Changes the element type, by assign()'s rule for vectors. It holds both copies meanwhile.
  void convert(Precision precision) {
    if (!has_values() || allowed(precision) == precision_) return;
    Parameter made(shape_, rank_);
    made.write_rows(allowed(precision), [&](Index row, double* to) { read_row(row, to); });
    *this = std::move(made);
  }

  /// New, unwritten memory for the caller to fill, in place of any values.
  template <Element T>
  View<T, 2> allocate() {
    reserve(precision_of<T>);
    return view<T>();
  }

  /// The elements as they are stored; T must be their type. For int8, row i stands for itself times scales()[i].
  template <class T>
  View<T, 2> view() & {
    return {reinterpret_cast<T*>(data_as<T>()), shape_};
  }
  template <class T>
  View<const T, 2> view() const& {
    return {reinterpret_cast<const T*>(data_as<T>()), shape_};
  }
  template <class T>
  void view() const&& = delete;
  const Tensor<float, 1>& scales() const { return scales_; }

  /// A copy of the numbers that it stands for.
  template <Element T = float>
  Tensor<T, 2> values() const {
    plane("Parameter::values");
    Tensor<T, 2> all(shape_, uninitialized);
    Tensor<double, 1> line({columns()}, uninitialized);
    for (Index row = 0; row < rows(); ++row) {
      read_row(row, line.data());
      detail::copy_elements(all[row], line.view());
    }
    return all;
  }

  /// One row of values(), unchecked.
  void read_row(Index row, double* to) const {
    const std::byte* const from = plane("Parameter").row(row);
    if (precision_ != Precision::int8) return detail::read_elements(from, type(), element_bytes(), columns(), to);
    for (Index i = 0; i < columns(); ++i) to[i] = static_cast<std::int8_t>(from[i]) * double{scales_(row)};
  }

  /// For the kernels. An absent parameter has no data; one that was never given values is an error.
  detail::Plane plane(const char* function) const {
    if (rank_ == 0) return {};
    if (!has_values()) {
      detail::fail(function, {"a parameter of shape ", shape_part(), " has no values: load or assign it first"});
    }
    const Index size = element_bytes();
    auto* const data = reinterpret_cast<std::byte*>(const_cast<std::uint8_t*>(bytes_.data()));
    return {data, rows(), columns(), columns() * size, size, size, type()};
  }
  detail::Plane scales_plane() const {
    return detail::Plane::dense(const_cast<float*>(scales_.data()), 1, scales_.size(), 0);
  }

 private:
  Parameter(const Shape<2>& shape, std::size_t rank) : shape_(shape), rank_(rank) {
    if (detail::checked_size("Parameter", shape) == 0) detail::fail("Parameter", {"shape ", shape_part(), " is empty"});
  }

  detail::MessagePart shape_part() const { return {shape_.data() + 2 - rank_, rank_}; }
  ElementType type() const { return precision_ == Precision::int8 ? ElementType::float32 : ElementType(precision_); }
  Index element_bytes() const { return precision_ == Precision::int8 ? 1 : size_in_bytes(type()); }
  Precision allowed(Precision wanted) const {
    return rank_ == 2 || wanted == Precision::float64 ? wanted : Precision::float32;
  }

  template <class T>
  std::byte* data_as() const {
    Precision wanted = Precision::int8;
    if constexpr (!std::is_same_v<T, std::int8_t>) wanted = precision_of<T>;
    if (wanted != precision_) detail::fail("Parameter::view", {"the parameter holds another type; see precision()"});
    return plane("Parameter::view").data;
  }

  void reserve(Precision precision) {
    bytes_ = {};
    precision_ = precision;
    scales_ = Tensor<float, 1>({precision == Precision::int8 ? rows() : 0}, uninitialized);
    bytes_ = Tensor<std::uint8_t, 1>({rows() * columns() * element_bytes()}, uninitialized);
  }

  /// Allocates, and stores what fill(row, doubles) gives for each row.
  template <class Fill>
  void write_rows(Precision precision, const Fill& fill) {
    reserve(precision);
    Tensor<double, 1> line({columns()}, uninitialized);
    for (Index row = 0; row < rows(); ++row) {
      fill(row, line.data());
      std::byte* const to = plane("Parameter").row(row);
      if (precision == Precision::int8) {
        scales_(row) = quantize(line, reinterpret_cast<std::int8_t*>(to));
      } else {
        detail::write_elements(line.data(), 1.0, columns(), to, type(), element_bytes());
      }
    }
  }

  /// The largest magnitude becomes 127. Returns the scale.
  static float quantize(const Tensor<double, 1>& row, std::int8_t* to) {
    double largest = 0;
    for (const double value : row) {
      if (!detail::is_finite(value)) detail::fail("Parameter", {"int8 cannot hold ", value});
      largest = std::max(largest, std::abs(value));
    }
    const double factor = largest > 1e-300 ? 127 / largest : 0;
    for (const double value : row) *to++ = static_cast<std::int8_t>(value * factor + std::copysign(0.5, value));
    return static_cast<float>(largest / 127);
  }

  Shape<2> shape_{};
  std::size_t rank_ = 0;
  Precision precision_ = Precision::float32;
  Tensor<std::uint8_t, 1> bytes_;
  Tensor<float, 1> scales_;
};

}  // namespace attile
