// oneDNN graphs that run one after another, over the caller's memory where it is given and their own elsewhere.
#pragma once

#include <map>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <vector>

class Program {
 public:
  using Port = dnnl::graph::logical_tensor;
  using Op = dnnl::graph::op;

  Port port(Port::data_type type, const Port::dims& dims, const void* data = nullptr) {
    return over(Port(next_id_++, type, dims, Port::layout_type::strided), data);
  }

  Port port(Port::data_type type, const Port::dims& dims, const Port::dims& strides, const void* data) {
    return over(Port(next_id_++, type, dims, strides), data);
  }

  Port host_scalar(Port::data_type type, void* value) {
    const Port made(next_id_++, type, 0, Port::layout_type::strided, Port::property_type::host_scalar);
    memory_[made.get_id()] = dnnl::graph::tensor::make_scalar_tensor(made, value);
    return made;
  }

  /// Adds an operation to the current graph, and returns its result. last() can then give it attributes.
  Port apply(Op::kind kind, const std::vector<Port>& inputs, const Port& result) {
    ops_.emplace_back(next_id_++, kind, inputs, std::vector{result});
    return result;
  }
  Op& last() { return ops_.back(); }

  /// Keeps an intermediate result as an output.
  void keep(const Port& result) {
    ops_.emplace_back(next_id_++, Op::kind::End, std::vector{result}, std::vector<Port>{});
  }

  /// Compiles the current graph and starts another. False unless oneDNN takes it as one pattern.
  bool end_graph() {
    dnnl::graph::graph graph(dnnl::engine::kind::cpu);
    for (const Op& op : ops_) graph.add_op(op);
    ops_.clear();
    graph.finalize();
    const auto partitions = graph.get_partitions();
    if (partitions.size() != 1) return false;
    const auto inputs = partitions[0].get_input_ports(), outputs = partitions[0].get_output_ports();
    steps_.push_back({partitions[0].compile(inputs, outputs, engine_), tensors(inputs), tensors(outputs)});
    return true;
  }

  void run() {
    for (const Step& step : steps_) step.compiled.execute(stream_, step.inputs, step.outputs);
    stream_.wait();
  }

 private:
  struct Step {
    dnnl::graph::compiled_partition compiled;
    std::vector<dnnl::graph::tensor> inputs, outputs;
  };

  Port over(const Port& made, const void* data) {
    if (data) memory_[made.get_id()] = {made, engine_, const_cast<void*>(data)};
    return made;
  }

  std::vector<dnnl::graph::tensor> tensors(const std::vector<Port>& ports) {
    std::vector<dnnl::graph::tensor> found;
    for (const Port& each : ports) found.push_back(memory_.try_emplace(each.get_id(), each, engine_).first->second);
    return found;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::size_t next_id_ = 0;
  std::map<std::size_t, dnnl::graph::tensor> memory_;
  std::vector<Op> ops_;
  std::vector<Step> steps_;
};
