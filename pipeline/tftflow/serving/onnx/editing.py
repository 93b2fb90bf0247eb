"""Changes whole ONNX models: it joins two, and mends what other converters write."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner, numpy_helper, version_converter

from tftflow.errors import TftflowError


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def model_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Returns the inputs that a caller must feed. Older models also list their weights, which are left out."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def free_name(name: str, taken: Collection[str]) -> str:
    """Returns the name, with "_out" added until it is not taken. No two tensors of a graph may have one name."""
    while name in taken:
        name = f"{name}_out"
    return name


def joined(first: onnx.ModelProto, second: onnx.ModelProto, links: Mapping[str, str]) -> onnx.ModelProto:
    """Returns a model with the inputs of the first and the outputs of the second.

    ``links`` gives, for each input of the second, the output of the first that feeds it.
    """
    opset = max(_opsets(first).get("", 1), _opsets(second).get("", 1))
    first, second = _upgraded(first, opset), _upgraded(second, opset)
    _rename_to_follow(first, second, links)
    graph = helper.make_graph(
        [*first.graph.node, *second.graph.node],
        first.graph.name,
        model_inputs(first),
        second.graph.output,
        [*first.graph.initializer, *second.graph.initializer],
        sparse_initializer=[*first.graph.sparse_initializer, *second.graph.sparse_initializer],
    )
    versions = _opsets(first)
    for domain, version in _opsets(second).items():
        versions[domain] = max(version, versions.get(domain, version))
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in versions.items()],
        ir_version=max(first.ir_version, second.ir_version),
        producer_name=first.producer_name,
        producer_version=first.producer_version,
    )


def _rename_to_follow(first: onnx.ModelProto, second: onnx.ModelProto, links: Mapping[str, str]) -> None:
    """Gives the second model's inputs the names that feed them, and changes each other name that the first has too."""
    first_names, second_names = _tensor_names(first), _tensor_names(second)
    renames = dict(links)
    for name in sorted((second_names & first_names) - links.keys()):
        renames[name] = free_name(name, first_names | second_names)
        second_names.add(renames[name])
    _rename(second, renames)
    node_names = {node.name for node in first.graph.node if node.name}
    for node in second.graph.node:
        if node.name in node_names:
            node.ClearField("name")


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    """Returns the version of each domain. The standard domain has two names, and is listed as ""."""
    return {"" if opset.domain == "ai.onnx" else opset.domain: opset.version for opset in model.opset_import}


def _upgraded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Returns a copy in that opset. ONNX upgrades no local function, so each is inlined first."""
    model = inliner.inline_local_functions(model, convert_version=True) if model.functions else copied(model)
    if _opsets(model).get("", opset) == opset:
        return model
    try:
        return version_converter.convert_version(model, opset)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise TftflowError(f"The model cannot be upgraded ({error}). Save it with opset {opset}.") from None


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields the graph, and the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            bodies = [attribute.g] if attribute.HasField("g") else attribute.graphs
            for body in bodies:
                yield from _graphs(body)


def _declared(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto | TensorProto]:
    """Returns everything outside the nodes that holds a tensor's name."""
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]


def _tensor_names(model: onnx.ModelProto) -> set[str]:
    names: set[str] = set()
    for graph in _graphs(model.graph):
        names.update(value.name for value in _declared(graph))
        names.update(name for node in graph.node for name in node.output)
    return names - {""}  # The empty name stands for an optional tensor that is left out.


def _rename(model: onnx.ModelProto, renames: Mapping[str, str]) -> None:
    for graph in _graphs(model.graph):
        for value in _declared(graph):
            value.name = renames.get(value.name, value.name)
        for node in graph.node:
            node.input[:] = [renames.get(name, name) for name in node.input]
            node.output[:] = [renames.get(name, name) for name in node.output]


def remove_source_notes(model: onnx.ModelProto) -> None:
    """Removes the file and line that PyTorch notes on each node, since an export must hold no path."""
    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    for node in [*nodes, *(node for function in model.functions for node in function.node)]:
        node.ClearField("doc_string")
        node.ClearField("metadata_props")


def mend_float64_outputs(model: onnx.ModelProto) -> None:
    """Adds the casts without which a model that skl2onnx wrote for float64 rows does not load.

    Its trees give float32 where it declares float64, and its ZipMap, which takes only float32, is given float64.
    """
    if not any(value.type.tensor_type.elem_type == TensorProto.DOUBLE for value in model_inputs(model)):
        return
    for output in model.graph.output:
        map_values = output.type.sequence_type.elem_type.map_type.value_type.tensor_type
        if output.type.tensor_type.elem_type == TensorProto.DOUBLE:
            append_node(model, output.name, "Cast", to=TensorProto.DOUBLE)
        elif map_values.elem_type == TensorProto.DOUBLE:
            map_values.elem_type = TensorProto.FLOAT
    zip_maps = [node for node in model.graph.node if node.op_type == "ZipMap"]
    for node in zip_maps:
        float32_name = free_name(node.input[0], _tensor_names(model))
        cast = helper.make_node("Cast", [node.input[0]], [float32_name], to=TensorProto.FLOAT)
        node.input[0] = float32_name
        model.graph.node.insert(list(model.graph.node).index(node), cast)


def reshape_output(model: onnx.ModelProto, name: str, row_shape: Sequence[int]) -> None:
    """Gives the output this shape for each row, however many rows there are."""
    shape = numpy_helper.from_array(np.array([-1, *row_shape], np.int64), free_name(name, _tensor_names(model)))
    model.graph.initializer.append(shape)
    if model.ir_version < 4:  # Such a model lists each constant among its inputs too.
        model.graph.input.append(helper.make_tensor_value_info(shape.name, shape.data_type, shape.dims))
    append_node(model, name, "Reshape", shape.name)
    for output in model.graph.output:
        if output.name == name:
            element_type = output.type.tensor_type.elem_type
            output.CopyFrom(helper.make_tensor_value_info(name, element_type, ["rows", *row_shape]))


def append_node(model: onnx.ModelProto, output: str, operator: str, *constants: str, **attributes: Any) -> None:
    """Passes an output through one more node, whose further inputs are the constants. The output keeps its name."""
    inner = free_name(output, _tensor_names(model))
    declared = [value for value in model.graph.output if value.name == output]
    for stale in [value for value in model.graph.value_info if value.name == output]:
        model.graph.value_info.remove(stale)
    _rename(model, {output: inner})
    for value in declared:
        value.name = output
    model.graph.node.append(helper.make_node(operator, [inner, *constants], [output], **attributes))
    _import_standard_domain(model)


def with_vectors_for_maps(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a copy that gives a classifier's probabilities as a vector, in the order of its classes.

    As ZipMap's dicts they would come sorted by key.
    """
    model = copied(model)
    outputs = {output.name: output for output in model.graph.output}
    for node in model.graph.node:
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            outputs[node.output[0]].CopyFrom(helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None))
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
    _import_standard_domain(model)
    return model


def _import_standard_domain(model: onnx.ModelProto) -> None:
    """Lets a model that had only ONNX-ML's operations hold standard ones too."""
    if "" not in _opsets(model):
        model.opset_import.append(helper.make_opsetid("", 13))
