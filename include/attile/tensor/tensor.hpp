// Tensor: a contiguous, row-major array that owns its elements.
#pragma once

#include <new>
#include <vector>

#include "attile/tensor/view.hpp"

namespace attile {

/// Asks for a Tensor whose elements the caller is about to write.
struct Uninitialized {};
inline constexpr Uninitialized uninitialized;

/// A value type: copies are deep. Each method that gives a view is View's, and does not compile on a temporary.
template <class T, std::size_t Rank>
class Tensor {
  static_assert(std::is_trivially_destructible_v<T> && !std::is_const_v<T>, "a Tensor holds plain numbers");

 public:
  using Scalar = T;
  static constexpr std::size_t rank = Rank;

  Tensor() {  // NOLINT(modernize-use-equals-default): not at rank 0
    if constexpr (Rank == 0) *this = Tensor(Shape<0>{});
  }
  Tensor(const Shape<Rank>& shape, Uninitialized /*tag*/) : all_(allocate(shape), shape) {}
  /// Zeros.
  explicit Tensor(const Shape<Rank>& shape) : Tensor(shape, uninitialized) { fill(T(0)); }
  template <std::size_t Count>
  requires(Count == Rank) explicit Tensor(const Index (&shape)[Count]) : Tensor(std::to_array(shape)) {}
  /// The values in row-major order.
  Tensor(const Shape<Rank>& shape, std::initializer_list<T> values) : Tensor(shape, uninitialized) { assign(values); }
  template <class From>
  Tensor(const Shape<Rank>& shape, const std::vector<From>& values) : Tensor(shape, uninitialized) {
    assign(values);
  }
  template <class From>
  explicit Tensor(const std::vector<From>& values) requires(Rank == 1) : Tensor({std::ssize(values)}, values) {}
  /// A copy of a view, converted to T.
  template <class From>
  explicit Tensor(const View<From, Rank>& source) : Tensor(source.shape(), uninitialized) {
    detail::copy_elements(all_, source);
  }
  /// A copy of an Eigen matrix, expression or tensor, converted to T. For rank 1 it is a row or a column.
  template <class X>
  requires(detail::EigenDense<X> && (Rank == 2 || (Rank == 1 && X::IsVectorAtCompileTime != 0))) ||
      detail::EigenTensor<X> explicit Tensor(const X& eigen) {
    if constexpr (!detail::EigenStored<X> && !detail::EigenTensor<X>) {
      *this = Tensor(typename X::PlainObject(eigen));
    } else if constexpr (detail::EigenStored<X> && Rank == 1) {
      *this = Tensor(View<const typename X::Scalar, 2>(eigen).reshape({eigen.size()}));
    } else {
      *this = Tensor(View<const std::remove_pointer_t<decltype(eigen.data())>, Rank>(eigen));
    }
  }

  Tensor(const Tensor& other) : Tensor(other.all_) {}
  Tensor(Tensor&& other) noexcept : all_(std::exchange(other.all_, {})) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(all_, other.all_);
    return *this;
  }
  ~Tensor() { ::operator delete(all_.data(), alignment); }

  T* data() { return all_.data(); }
  const T* data() const { return all_.data(); }
  const Shape<Rank>& shape() const { return all_.shape(); }
  const Shape<Rank>& strides() const { return all_.strides(); }
  Index shape(std::size_t axis) const { return all_.shape(axis); }
  Index stride(std::size_t axis) const { return all_.stride(axis); }
  Index size() const { return all_.size(); }
  bool empty() const { return all_.empty(); }

  T* begin() { return data(); }
  T* end() { return data() + size(); }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }
  void fill(T value) { std::fill(begin(), end(), value); }

  T& operator()(const Shape<Rank>& index) { return all_(index); }
  const T& operator()(const Shape<Rank>& index) const { return all_(index); }
  T& operator()(std::integral auto... index) { return all_(index...); }
  const T& operator()(std::integral auto... index) const { return all_(index...); }
  T& at(std::integral auto... index) { return all_.at(index...); }
  const T& at(std::integral auto... index) const { return all_.at(index...); }

  template <class To>
  Tensor<To, Rank> cast() const {
    return Tensor<To, Rank>(all_);
  }

  View<T, Rank> view() & { return all_; }
  View<const T, Rank> view() const& { return all_; }
  void view() const&& = delete;
  operator View<T, Rank>() & { return all_; }
  operator View<const T, Rank>() const& { return all_; }
  operator View<const T, Rank>() const&& = delete;

// C++20 needs three overloads for each: mutable, const, and none for temporaries.
#define ATTILE_AS_VIEW(head, call)    \
  head& { return view().call; }       \
  head const& { return view().call; } \
  head const&& = delete
  ATTILE_AS_VIEW(decltype(auto) operator[](Index index), operator[](index));
  ATTILE_AS_VIEW(auto select(std::size_t axis, Index index), select(axis, index));
  ATTILE_AS_VIEW(auto slice(std::size_t axis, Index begin, Index end, Index step = 1), slice(axis, begin, end, step));
  ATTILE_AS_VIEW(auto reverse(std::size_t axis), reverse(axis));
  ATTILE_AS_VIEW(auto permute(const Shape<Rank>& order), permute(order));
  ATTILE_AS_VIEW(auto transpose(), transpose());
  ATTILE_AS_VIEW(template <std::size_t To> auto reshape(const Index (&sizes)[To]), reshape(sizes));
  ATTILE_AS_VIEW(template <std::size_t To> auto broadcast(const Index (&sizes)[To]), broadcast(sizes));
  ATTILE_AS_VIEW(template <std::size_t To> auto reshape(const Shape<To>& sizes), reshape(sizes));
  ATTILE_AS_VIEW(template <std::size_t To> auto broadcast(const Shape<To>& sizes), broadcast(sizes));
  ATTILE_AS_VIEW(template <std::size_t To> auto with_rank(), template with_rank<To>());
  ATTILE_AS_VIEW(auto matrix(), matrix());
  ATTILE_AS_VIEW(auto array(), array());
#undef ATTILE_AS_VIEW

 private:
  // A cache line, whatever the build's flags: Eigen's own alignment changes with them.
  static constexpr std::align_val_t alignment{64};

  static T* allocate(const Shape<Rank>& shape) {
    const auto count = static_cast<std::size_t>(detail::checked_size("Tensor", shape));
    return count ? static_cast<T*>(::operator new(count * sizeof(T), alignment)) : nullptr;
  }

  template <class Values>
  void assign(const Values& values) {
    if (std::ssize(values) != size()) {
      detail::fail("Tensor", {"shape ", shape(), " needs ", size(), " values, not ", values.size()});
    }
    std::transform(values.begin(), values.end(), data(), element_cast<T, typename Values::value_type>);
  }

  View<T, Rank> all_;
};

template <class T, std::size_t Rank>
Tensor<T, Rank> zeros(const Shape<Rank>& shape) {
  return Tensor<T, Rank>(shape);
}
template <class T, std::size_t Rank>
Tensor<T, Rank> zeros(const Index (&shape)[Rank]) {
  return zeros<T>(std::to_array(shape));
}

template <class T, std::size_t Rank>
Tensor<T, Rank> full(const Shape<Rank>& shape, std::type_identity_t<T> value) {
  Tensor<T, Rank> tensor(shape, uninitialized);
  tensor.fill(value);
  return tensor;
}
template <class T, std::size_t Rank>
Tensor<T, Rank> full(const Index (&shape)[Rank], std::type_identity_t<T> value) {
  return full<T>(std::to_array(shape), value);
}

}  // namespace attile
