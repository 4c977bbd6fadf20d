// attile's public operations, through each interface, for compare_operations.py. Every array has rank 3.
#include <array>
#include <attile/attile.hpp>
#include <attile/layers.hpp>
#include <functional>
#include <map>
#include <memory>
#include <string>

namespace {

using attile::Index;

struct Array {
  void* data;
  attile::Shape<3> shape;
};

/// Mirrored in compare_operations.py. Inputs that an operation lacks repeat the first.
struct Request {
  const char *operation, *interface, *type;
  Index threads;
  Array out;
  std::array<Array, 3> inputs;
};

struct Prepared {
  std::function<void()> run;
  std::function<void()> write_out = [] {};  // untimed, where `run` does not write there itself
};

constexpr Index first_position = 1000;  // of RoPE's tokens, and of those appended to a cache

template <class T>
class Preparer {
 public:
  explicit Preparer(const Request& request)
      : request_(request),
        threads_(static_cast<int>(request.threads)),
        out_(view(request.out)),
        x_(view(request.inputs[0])),
        y_(view(request.inputs[1])),
        z_(view(request.inputs[2])) {}

  Prepared prepare() const {
    using attile::Activation;
    const std::map<std::string, Activation> activations{{"relu", Activation::relu},
                                                        {"gelu", Activation::gelu},
                                                        {"gelu_tanh", Activation::gelu_tanh},
                                                        {"silu", Activation::silu}};
    const std::string name = request_.operation;
    const Index width = x_.shape(2);
    if (activations.contains(name)) return activate(activations.at(name));
    if (name == "rope") return rope({.offsets = {first_position}, .threads = threads_});
    if (name == "rope_tables") return rope({.cos = y_, .sin = z_, .threads = threads_});
    if (name == "softmax" || name == "softmax_down") return softmax(name == "softmax" ? -1 : -2);
    if (name == "matmul") return matmul();
    if (name == "layer_norm") return norm(attile::LayerNorm(width));
    if (name == "rms_norm") return norm(attile::RMSNorm(width));
    if (name == "linear") return linear();
    if (name == "append") return append();
    if (name == "attention" || name == "causal_attention") return attention(name != "attention");
    if (name == "weights" || name == "causal_weights") return weights(name != "weights");
    return {};
  }

 private:
  using In = attile::View<const T, 3>;
  using Tensor = attile::Tensor<T, 3>;
  using Out = attile::View<T, 3>;

  static Out view(const Array& array) { return {static_cast<T*>(array.data), array.shape}; }

  /// into(out, x, y, z) for views, or call(x, y, z) for tensors and for Eigen's column-major matrices.
  template <class Call>
  Prepared through_interface(const Call& call, const std::function<void(Out, In, In, In)>& into = {}) const {
    const std::string interface = request_.interface;
    if (interface == "views" && into) return {[into, *this] { into(out_, x_, y_, z_); }};
    if (interface == "tensors") return returning<Tensor>(call, out_, {Tensor(x_), Tensor(y_), Tensor(z_)});
    if constexpr (std::is_floating_point_v<T>) {
      if (interface == "eigen" && x_.shape(0) == 1)
        return returning<Eigen::MatrixX<T>>(call, out_[0], {to_matrix(x_[0]), to_matrix(y_[0]), to_matrix(z_[0])});
    }
    return {};
  }

  template <class X>
  static Prepared returning(const auto& call, const auto& out, std::array<X, 3> inputs) {
    const auto held = std::make_shared<std::array<X, 3>>(std::move(inputs));
    const auto run = [call, held] { return std::apply(call, *held); };
    return {run, [run, out] { attile::copy(out, run()); }};
  }

  Prepared activate(attile::Activation kind) const {
    const attile::Threading on{threads_};
    return through_interface([=](const auto& x, const auto&...) { return attile::activate(x, kind, on); },
                             [=](Out out, In x, In, In) { attile::activate_into(out, x, kind, on); });
  }

  Prepared rope(const attile::RopeOptions& how) const {
    return through_interface([=](const auto& x, const auto&...) { return attile::rope(x, how); },
                             [=](Out out, In x, In, In) { attile::rope_into(out, x, how); });
  }

  Prepared softmax(Index axis) const {
    const attile::Threading on{threads_};
    return through_interface([=](const auto& x, const auto&...) { return attile::softmax(x, axis, on); },
                             [=](Out out, In x, In, In) { attile::softmax_into(out, x, axis, on); });
  }

  Prepared matmul() const {
    const attile::Threading on{threads_};
    return through_interface([=](const auto& a, const auto& b, const auto&) { return attile::matmul(a, b, on); },
                             [=](Out out, In a, In b, In) { attile::matmul_into(out, a, b, on); });
  }

  template <class Layer>
  Prepared apply(Layer made) const {
    const auto layer = std::make_shared<Layer>(std::move(made));
    const attile::Threading on{threads_};
    return through_interface([=](const auto& x, const auto&...) { return (*layer)(x, on); },
                             [=](Out out, In x, In, In) { layer->forward_into(out, x, on); });
  }

  Prepared norm(attile::Norm layer) const {
    layer.weight.assign(y_[0], attile::precision_of<T>);
    if (layer.bias) layer.bias.assign(z_[0], attile::precision_of<T>);
    return apply(std::move(layer));
  }

  Prepared linear() const {
    attile::Linear layer(y_.shape(2), y_.shape(1), {}, attile::uninitialized);
    layer.weight.assign(y_[0], attile::precision_of<T>);
    layer.bias.assign(z_[0], attile::precision_of<T>);
    return apply(std::move(layer));
  }

  /// Each run also takes back the last one's tokens. The output is the stored keys.
  Prepared append() const {
    if (request_.interface != std::string("views")) return {};
    const Index heads = x_.shape(0), dim = x_.shape(2);
    const auto storage = std::is_same_v<T, attile::bf16> ? attile::Storage::bfloat16 : attile::Storage::float32;
    const auto cache =
        std::make_shared<attile::KVCache>(attile::CacheOptions{.kv_heads = heads, .dim = dim, .storage = storage});
    const attile::SequenceId id = cache->add_sequence();
    const attile::Tensor<float, 3> earlier({heads, first_position, dim});
    cache->append(id, earlier, earlier);
    return {[cache, id, *this] {
              cache->truncate(id, first_position);
              cache->append(id, x_, y_, {.threads = threads_});
            },
            [cache, id, out = out_] {
              const auto keys = cache->keys(id);
              attile::copy(out, keys.slice(1, first_position, keys.shape(1)));
            }};
  }

  Prepared attention(bool causal) const {
    const attile::Options how{.causal = causal, .threads = threads_};
    return through_interface(
        [=](const auto& q, const auto& k, const auto& v) { return attile::attention(q, k, v, how); },
        [=](Out out, In q, In k, In v) { attile::attention_into(out, q, k, v, how); });
  }

  Prepared weights(bool causal) const {
    const attile::Options how{.causal = causal, .threads = threads_};
    return through_interface(
        [=](const auto& q, const auto& k, const auto&) { return attile::attention_weights(q, k, how); });
  }

  Request request_;
  int threads_;
  Out out_;
  In x_, y_, z_;
};

}  // namespace

extern "C" {

/// Null if the operation has no such interface.
void* prepare(const Request* request) {
  const std::string type = request->type;
  Prepared prepared = type == "f64"    ? Preparer<double>(*request).prepare()
                      : type == "bf16" ? Preparer<attile::bf16>(*request).prepare()
                                       : Preparer<float>(*request).prepare();
  return prepared.run ? new Prepared(std::move(prepared)) : nullptr;
}
void run(void* prepared) { static_cast<Prepared*>(prepared)->run(); }
void write_out(void* prepared) { static_cast<Prepared*>(prepared)->write_out(); }
void release(void* prepared) { delete static_cast<Prepared*>(prepared); }

}  // extern "C"
