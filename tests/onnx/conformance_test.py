"""Usage: conformance_test.py RUN_NODE

Every node case of the installed onnx package for the operators in COUNTS, judged by ONNX's own comparison.
"""

import subprocess
import sys
import warnings
from collections import Counter

import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner as OnnxRunner
from runner import Runner

# The counts in onnx 1.24. A later release may add cases, which then run too, but fewer means that some went missing.
COUNTED_IN = (1, 24)
COUNTS = {"Attention": 93, "RotaryEmbedding": 8, "LinearAttention": 25}

# What run_node reads, so that an argument new to ONNX cannot be ignored in silence.
KNOWN = {
    "Attention": {"Q", "K", "V", "attn_mask", "past_key", "past_value", "nonpad_kv_seqlen", "is_causal", "scale"}
    | {"softcap", "q_num_heads", "kv_num_heads", "left_window_size", "right_window_size", "qk_matmul_output_mode"}
    | {"softmax_precision"},
    "RotaryEmbedding": {"X", "cos_cache", "sin_cache", "position_ids", "interleaved", "rotary_embedding_dim"}
    | {"num_heads"},
    "LinearAttention": {"query", "key", "value", "past_state", "decay", "beta", "q_num_heads", "kv_num_heads"}
    | {"v_num_heads", "scale", "chunk_size"},
}
# run_node tells LinearAttention's update_rule by its gates.
GATES = {b"linear": set(), b"gated": {"decay"}, b"delta": {"beta"}, b"gated_delta": {"decay", "beta"}}


def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # other operators' cases overflow on purpose
        everything = collect_testcases(None)
    return [c for c in everything if "_expanded" not in c.name and c.model.graph.node[0].op_type in COUNTS]


def formal_names(formal, given):
    """The schema's names for a node's inputs or outputs. An optional one that is left out has an empty name."""
    return [parameter.name for parameter, name in zip(formal, given, strict=False) if name]


def check(runner, case):
    (node,) = case.model.graph.node
    schema = onnx.defs.get_schema(node.op_type, case.model.opset_import[0].version)
    outputs = formal_names(schema.outputs, node.output)
    for inputs, expected in case.data_sets:
        arguments = dict(zip(formal_names(schema.inputs, node.input), inputs, strict=True))
        arguments |= {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "LinearAttention":
            assert GATES[arguments.pop("update_rule", b"gated_delta")] == set(arguments) & {"decay", "beta"}
        assert set(arguments) <= KNOWN[node.op_type], f"unknown arguments among {list(arguments)}"
        for backend, actual in runner.run(node.op_type, arguments, outputs):
            try:
                OnnxRunner.assert_similar_outputs(expected, [actual[name] for name in outputs], case.rtol, case.atol)
            except AssertionError as error:
                raise AssertionError(f"on {backend}: {error}") from None


def main():
    runner = Runner(sys.argv[1])
    found, passed = Counter(), Counter()
    for case in cases():
        node_type = case.model.graph.node[0].op_type
        found[node_type] += 1
        try:
            check(runner, case)
            passed[node_type] += 1
        except (AssertionError, subprocess.CalledProcessError) as error:
            print(f"FAILED {case.name} {error}")

    version = tuple(int(part) for part in onnx.__version__.split(".")[:2])
    for node_type, count in COUNTS.items():
        print(
            f"onnx {onnx.__version__}, {node_type}: {passed[node_type]} of {found[node_type]} pass on", *runner.backends
        )
        assert found[node_type] == count if version == COUNTED_IN else found[node_type] >= count, f"expected {count}"
    assert passed == found


if __name__ == "__main__":
    main()
