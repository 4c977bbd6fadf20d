// A Mamba-2 mixer from the tensors of Transformers' Mamba2Mixer. Needs nlohmann/json.
#pragma once

#include "attile/models/pytorch.hpp"
#include "attile/variants/linear/mamba2.hpp"

namespace attile {

/// `name` is the module's path, such as "backbone.layers.0.mixer". The width, the heads, the taps and the biases are
/// read from the tensors. The rest of the config is the caller's, as the tensors cannot tell it.
inline Mamba2Mixer load_mamba2_mixer(StateDict& state, const std::string& name, Mamba2Config config) {
  const std::string at = detail::torch_prefix(name);
  const Tensor<double, 3> convolution = state.tensor<double, 3>(at + "conv1d.weight");
  config.heads = state.tensor<double, 1>(at + "D").size();
  config.taps = convolution.shape(2);
  config.bias = state.contains(at + "in_proj.bias");
  config.convolution_bias = state.contains(at + "conv1d.bias");

  Mamba2Mixer mixer(state.matrix_shape(at + "out_proj.weight")[0], config, uninitialized);
  const Shape<3> needed{mixer.config().channels(), 1, config.taps};
  if (convolution.shape() != needed) {
    detail::fail("load_mamba2_mixer", {at, "conv1d.weight is ", convolution.shape(),
                                       ", but head_dim, groups and state_size make it ", needed});
  }
  for (Index i = 0; Parameter & tap : mixer.taps) tap.assign(convolution.select(2, i++));
  state.read(mixer.convolution_bias, at + "conv1d.bias");
  state.read(mixer.input, at + "in_proj");
  state.read(mixer.step_bias, at + "dt_bias");
  state.read(mixer.log_minus_a, at + "A_log");
  state.read(mixer.skip, at + "D");
  state.read(mixer.norm_weight, at + "norm.weight");
  state.read(mixer.output, at + "out_proj");
  state.finish(at);
  return mixer;
}

}  // namespace attile
