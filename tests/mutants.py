"""Graphs and messages that are nearly right."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np
from google.protobuf.descriptor import FieldDescriptor

import graphkiln as gk
from graphkiln import wire
from graphkiln.v1 import graph_pb2
from graphkiln.v1.service_pb2 import CompileRequest

SMALL = [-2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 17]
LARGE = [255, 1 << 16, (1 << 31) - 1, 1 << 31, 1 << 32, 1 << 40, 1 << 62, (1 << 63) - 1, -(1 << 31), -(1 << 63)]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 3.0, 1e-40, 1e-9, 1e9, 3e38, -3e38, math.inf, -math.inf, math.nan]
TEXTS = ["", "n", "k", "?0", "team size", "{0}{", "%s", '"\n\\', "../x", "é" * 300, "\0", "SAME_UPPER", "NCX", "a,b->"]
# Arrays are made up only for shapes with no more elements than this.
MOST_ELEMENTS = 1 << 16


@dataclass
class Case:
    request: CompileRequest
    feed: dict[int, np.ndarray]  # By id. Inputs that it lacks are made up.


def integer(random):
    return random.choice(LARGE if random.random() < 0.25 else SMALL)


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type and _is_map(field):
            parts = [value[key] for key in sorted(value)] if field.message_type.fields[1].message_type else []
        else:
            parts = [] if not field.message_type else value if field.is_repeated else [value]
        for part in parts:
            yield from messages_in(part)


def _is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def _value(field, old, random):
    if field.enum_type:
        return random.choice([*field.enum_type.values_by_number, -1, 9999])
    match field.type:
        case FieldDescriptor.TYPE_BOOL:
            return not old
        case FieldDescriptor.TYPE_STRING:
            return random.choice(TEXTS)
        case FieldDescriptor.TYPE_BYTES:
            return random.choice([scrambled(old or b"", random), random.randbytes(len(old or b""))])
        case FieldDescriptor.TYPE_FLOAT | FieldDescriptor.TYPE_DOUBLE:
            return random.choice(FLOATS)
    number = (old or 0) + random.choice([-1, 1]) if random.random() < 0.3 else integer(random)
    return number % (1 << 64) if field.type == FieldDescriptor.TYPE_UINT64 else number


def change_a_field(message, random):
    """Of it or of any message inside it: set one, clear one, or change a list."""
    message = random.choice(list(messages_in(message)))
    present = [field for field, _ in message.ListFields()]
    if not (fields := present if present and random.random() < 0.7 else message.DESCRIPTOR.fields):
        return
    old = getattr(message, (field := random.choice(fields)).name)
    with contextlib.suppress(ValueError):  # The number does not fit the field.
        if random.random() < 0.1:
            message.ClearField(field.name)
        elif _is_map(field):
            _change_a_map(field, old, random)
        elif field.is_repeated:
            _change_a_list(field, old, random)
        elif field.message_type:
            old.SetInParent()
        else:
            setattr(message, field.name, _value(field, old, random))


def _change_a_map(field, entries, random):
    keys, values = field.message_type.fields
    if entries and random.random() < 0.6:
        del entries[random.choice(sorted(entries))]
    elif values.message_type:
        entries.get_or_create(_value(keys, None, random))
    else:
        entries[_value(keys, None, random)] = _value(values, None, random)


def _change_a_list(field, items, random):
    place, choice = random.randrange(len(items) or 1), random.random()
    if items and choice < 0.25:
        del items[place]
    elif items and choice < 0.5:
        items.insert(random.randrange(len(items)), items[place])
    elif field.message_type:
        items.reverse() if items else items.add()
    elif items:
        items[place] = _value(field, items[place], random)
    else:
        items.extend(_value(field, None, random) for _ in range(random.randint(1, 4)))


def scrambled(data, random):
    start = random.randrange(len(data) + 1)
    return data[:start] + random.randbytes(random.randrange(3)) + data[start + random.choice([0, 1, 1, 2, len(data)]) :]


def made_up(dtype, shape, random):
    generator, dtype = np.random.default_rng(random.getrandbits(32)), np.dtype(dtype)
    values = generator.integers(0, 3, shape) if dtype.kind in "iub" else generator.uniform(-2, 2, shape)
    return (
        with_an_odd_element(np.asarray(values).astype(dtype), random) if random.random() < 0.3 else values.astype(dtype)
    )


def with_an_odd_element(array, random):
    array = np.array(array)
    if array.size:
        with np.errstate(all="ignore"):
            value = np.array(integer(random) if array.dtype.kind in "iub" else random.choice(FLOATS))
            array.flat[random.randrange(array.size)] = value.astype(array.dtype)
    return array


def _mentions(graph, random):
    """Every description of one input, as these must agree for a change to get far."""
    tensors = [each for each in messages_in(graph) if isinstance(each, graph_pb2.LogicalTensor)]
    made = {tensor.id for op in graph.ops for tensor in op.outputs}
    chosen = random.choice([tensor.id for tensor in tensors if tensor.id not in made] or [0])
    return [tensor for tensor in tensors if tensor.id == chosen]


def _reshape(case, random, _):
    if not (mentions := _mentions(case.request.graph, random)):
        return
    dims = [*graph_pb2.Shape(dims=mentions[0].shape.dims).dims]
    place, choice = random.randrange(len(dims) + 1), random.random()
    dim = (
        graph_pb2.Dim(name=random.choice("nk"))
        if random.random() < 0.4
        else graph_pb2.Dim(size=max(integer(random), 0))
    )
    dims[place : place + (choice < 0.85)] = [dim] * (choice > 0.1)
    for tensor in mentions:
        tensor.shape.CopyFrom(graph_pb2.Shape(dims=dims))
        tensor.ClearField("strides")
        if choice > 0.96:
            tensor.ClearField("shape")


def _retype(case, random, _):
    if mentions := _mentions(case.request.graph, random):
        old, new = mentions[0].data_type, random.choice(graph_pb2.DataType.values())
        alike = [each for each in messages_in(case.request) if isinstance(each, graph_pb2.LogicalTensor)]
        for tensor in [each for each in alike if each.data_type == old] if random.random() < 0.7 else mentions:
            tensor.data_type = new


def _change_values(case, random, _):
    """Shapes, axes and indices are often inputs. Some become constants, which the compiler looks into."""
    graph = case.request.graph
    for port, array in list(case.feed.items()):
        if array.size < 100 and random.random() < 0.7:
            case.feed[port] = array = with_an_odd_element(array, random) if random.random() < 0.6 else array
            if random.random() < 0.7 and all(constant.id != port for constant in graph.constants):
                graph.constants.append(wire.encode_array(array, port))


def _change_an_attribute(case, random, other):
    if (ops := case.request.graph.ops) and other.request.graph.ops:
        op, borrowed = random.choice(ops), random.choice(other.request.graph.ops).attributes
        if op.attributes:
            change_a_field(op.attributes[random.choice(sorted(op.attributes))], random)
        elif borrowed:
            name = random.choice(sorted(borrowed))
            op.attributes[name].CopyFrom(borrowed[name])


def _change_a_kind(case, random, other):
    if (ops := case.request.graph.ops) and other.request.graph.ops:
        op, model = random.choice(ops), random.choice(other.request.graph.ops)
        if op.HasField("operator") and random.random() < 0.4:
            op.operator.version = random.randrange(28)
        elif model.HasField("operator"):
            op.operator.CopyFrom(model.operator)
        else:
            op.op_kind = model.op_kind


def _change_anything(case, random, _):
    change_a_field(case.request, random)


CHANGES = [*[_reshape, _change_values, _change_an_attribute, _change_anything] * 2, _retype, _change_a_kind]


def mutant(cases, random):
    original = random.choice(cases)
    case = Case(CompileRequest.FromString(original.request.SerializeToString()), dict(original.feed))
    for _ in range(random.choice([1, 1, 2, 2, 3])):
        random.choice(CHANGES)(case, random, random.choice(cases))
    return case


def inputs_for(case, ports, random):
    """None if they would be too large."""
    named, tensors = {}, []
    for port in map(wire.decode_logical, ports):
        if (array := case.feed.get(port.id)) is None or gk.DataType.of(array.dtype) is not port.dtype:
            array = None
        if array is None or not port.admits(array.shape) or random.random() < 0.1:
            dims = port.shape if port.shape is not None else [None] * random.randrange(4)
            shape = [d if isinstance(d, int) else named.setdefault(d, random.choice([0, 1, 2, 3, 19])) for d in dims]
            if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
                return None
            array = made_up(port.dtype.numpy, shape, random)
        tensors.append(wire.encode_array(array, port.id))
    return tensors
