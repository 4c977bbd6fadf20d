// Saves a run and resumes it: the weights, the optimiser and the random state, in one safetensors file.
#pragma once

#include "attile/io/safetensors_writer.hpp"
#include "attile/training/adamw.hpp"

namespace attile {

/// A generator whose whole state is these two numbers. It suits <random>'s distributions and std::shuffle.
struct RandomState {
  using result_type = std::uint64_t;  // NOLINT(readability-identifier-naming): the standard's name
  std::uint64_t seed = 0, draws = 0;

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return ~result_type{0}; }
  result_type operator()() { return detail::Random(detail::mix_bits(seed) + draws++).bits(); }
};

namespace detail {

inline constexpr const char* saved_training_format = "attile.training";
inline constexpr const char* saved_training_version = "1";

/// The file has a tensor of each kind for each parameter, named as in "means.encoder.final_norm.weight".
inline constexpr std::array saved_kinds{"weights.", "means.", "squares."};

/// The same test guards saving and loading, so that a good file is never replaced by one that would be refused.
inline bool can_resume_from(const Parameter& parameter, std::string_view kind) {
  return with_real_of(parameter, [&]<class Real>(Real /*tag*/) {
    const View<const Real, 2> all = parameter.view<Real>();
    const Real lowest = kind == "squares." ? 0 : std::numeric_limits<Real>::lowest();
    return std::all_of(all.data(), all.data() + all.size(),
                       [&](Real value) { return is_finite(value) && value >= lowest; });
  });
}

inline void write_training(const std::filesystem::path& path, const std::vector<Named<const Parameter>>& weights,
                           const AdamWState& optimizer, const RandomState& random) {
  check_fits("save_training", "model", weights, optimizer);
  SafetensorsWriter file;
  file.set_metadata("format", saved_training_format);
  file.set_metadata("version", saved_training_version);
  const std::array<std::uint64_t, 2> words{random.seed, random.draws};
  file.add("random", View<const std::uint64_t, 1>(words.data(), {2}));
  file.add("steps", View<const Index, 1>(&optimizer.steps, {1}));
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const std::array three{weights[i].parameter, &optimizer.moments[i].means, &optimizer.moments[i].squares};
    for (std::size_t kind = 0; kind < three.size(); ++kind) {
      const Parameter& parameter = *three[kind];
      const std::string name = saved_kinds[kind] + weights[i].name;
      if (!can_resume_from(parameter, saved_kinds[kind])) {
        fail("save_training", {"\"", name, "\" holds a value that training cannot go on from, such as NaN"});
      }
      with_real_of(parameter, [&]<class Real>(Real /*tag*/) {
        parameter.rank() == 1 ? file.add(name, parameter.view<Real>()[0]) : file.add(name, parameter.view<Real>());
      });
    }
  }
  file.save(path);
}

class TrainingReader {
 public:
  explicit TrainingReader(const FileBytes& file) : file_(file.context), unread_(parse_safetensors(file)) {
    if (unread_.metadata["format"] != saved_training_format) {
      file_.fail({"it is not a saved run: its format must be \"", saved_training_format, "\""});
    }
    if (const std::string& version = unread_.metadata["version"]; version != saved_training_version) {
      file_.fail({"it has format version \"", version, "\", but this attile reads version ", saved_training_version});
    }
  }

  /// Everything is read and checked before anything is replaced.
  void read(const std::vector<Named<Parameter>>& weights, AdamWState& optimizer, RandomState& random) {
    const Tensor<std::uint64_t, 1> words = take<std::uint64_t>("random", {2}).load<std::uint64_t, 1>();
    AdamWState state{.moments = {}, .steps = take<Index>("steps", {1}).load<Index, 1>()(0)};
    if (state.steps < 0 || state.steps == std::numeric_limits<Index>::max()) file_.fail({"its steps is ", state.steps});
    std::vector<Parameter> values;
    for (const auto& [name, like] : weights) {
      values.push_back(read_like(*like, saved_kinds[0], name));
      state.moments.push_back({name, read_like(*like, saved_kinds[1], name), read_like(*like, saved_kinds[2], name)});
    }
    if (!unread_.arrays.empty()) file_.about(unread_.arrays.begin()->first).fail({"the model has no such parameter"});

    for (std::size_t i = 0; i < weights.size(); ++i) *weights[i].parameter = std::move(values[i]);
    optimizer = std::move(state);
    random = {words(0), words(1)};
  }

 private:
  template <class T>
  StoredArray take(const std::string& name, const std::vector<Index>& shape) {
    auto node = unread_.arrays.extract(name);
    if (!node) file_.fail({"it has no tensor \"", name, "\""});
    StoredArray array = std::move(node.mapped());
    if (array.type() != stored_type_of<T> || array.shape() != shape) {
      file_.about(name).fail({"it is ", name_of(array.type()), " [", joined(array.shape()), "], but must be ",
                              name_of(stored_type_of<T>), " [", joined(shape), "]"});
    }
    return array;
  }

  Parameter read_like(const Parameter& like, const char* kind, const std::string& name) {
    Parameter parameter = like;
    with_real_of(like, [&]<class Real>(Real /*tag*/) {
      const StoredArray array = take<Real>(kind + name, {like.shape().end() - like.rank(), like.shape().end()});
      like.rank() == 1 ? parameter.assign(array.load<Real, 1>()) : parameter.assign(array.load<Real, 2>());
    });
    if (!can_resume_from(parameter, kind)) {
      file_.about(kind + name).fail({"it holds a value that training cannot go on from, such as NaN"});
    }
    return parameter;
  }

  FileContext file_;
  SafetensorsContents unread_;
};

}  // namespace detail

/// Replaces the file in one step. Settings, such as the model's config and the learning rate, are not in it.
template <class Model>
void save_training(const std::filesystem::path& path, const Model& model, const AdamWState& optimizer,
                   const RandomState& random) {
  detail::write_training(path, detail::list_parameters("save_training", model), optimizer, random);
}

/// The model must have the saved names, shapes and precisions. After a FileError, all three are as they were.
template <class Model>
void load_training(const std::filesystem::path& path, Model& model, AdamWState& optimizer, RandomState& random) {
  const auto weights = detail::list_parameters("load_training", model);
  detail::TrainingReader(detail::map_file("load_training", path)).read(weights, optimizer, random);
}

}  // namespace attile
