"""The part of OTLP's trace schema that we read, for the protobuf runtime.

Every release of opentelemetry-proto caps the version of protobuf, and would do so in the user's environment. A pool of
our own works with any version, and beside any other copy of the schema.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

__all__ = ["DecodeError", "Request", "Response", "Status"]

# Each field's number and type; a list stands for a repeated field.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Request": {"resource_spans": (1, ["ResourceSpans"])},
    "ResourceSpans": {"resource": (1, "Resource"), "scope_spans": (2, ["ScopeSpans"])},
    "Resource": {"attributes": (1, ["KeyValue"])},
    "ScopeSpans": {"scope": (1, "Scope"), "spans": (2, ["Span"])},
    "Scope": {"name": (1, "string")},
    "Span": {
        "trace_id": (1, "bytes"),
        "span_id": (2, "bytes"),
        "parent_span_id": (4, "bytes"),
        "name": (5, "string"),
        "start_time_unix_nano": (7, "fixed64"),
        "end_time_unix_nano": (8, "fixed64"),
        "attributes": (9, ["KeyValue"]),
        "events": (11, ["SpanEvent"]),
        "status": (15, "SpanStatus"),
    },
    "SpanEvent": {"time_unix_nano": (1, "fixed64"), "name": (2, "string"), "attributes": (3, ["KeyValue"])},
    "SpanStatus": {"code": (3, "int32")},
    "KeyValue": {"key": (1, "string"), "value": (2, "Value")},
    "Value": {
        "string_value": (1, "string"),
        "bool_value": (2, "bool"),
        "int_value": (3, "int64"),
        "double_value": (4, "double"),
        "array_value": (5, "Array"),
    },
    "Array": {"values": (1, ["Value"])},
    "Response": {"partial_success": (1, "PartialSuccess")},
    "PartialSuccess": {"rejected_spans": (1, "int64"), "error_message": (2, "string")},
    "Status": {"message": (2, "string")},
}


def _pool() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="otlp.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, shape) in fields.items():
            kind, label = (shape, kinds.LABEL_OPTIONAL) if isinstance(shape, str) else (shape[0], kinds.LABEL_REPEATED)
            field = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _pool()
Request: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Request"))
Response: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Response"))
Status: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Status"))
