"""Reads an OTLP request with OpenTelemetry's own classes, and prints it as JSON.

Usage: decode.py SIGNAL CONTENT_TYPE < body
"""

import base64
import json
import sys
from typing import Any

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

REQUESTS = {
    "traces": trace_service_pb2.ExportTraceServiceRequest,
    "metrics": metrics_service_pb2.ExportMetricsServiceRequest,
    "logs": logs_service_pb2.ExportLogsServiceRequest,
}
# OTLP's JSON has these in hex, and protobuf's own in base64.
IDS = {"traceId", "spanId", "parentSpanId"}


def ids_to_base64(fields: dict[str, Any]) -> dict[str, Any]:
    for name in IDS & fields.keys():
        fields[name] = base64.b64encode(bytes.fromhex(fields[name])).decode()
    return fields


def ids_to_hex(fields: dict[str, Any]) -> dict[str, Any]:
    for name in IDS & fields.keys():
        fields[name] = base64.b64decode(fields[name]).hex()
    return fields


signal, content_type = sys.argv[1:]
request = REQUESTS[signal]()
body = sys.stdin.buffer.read()
if content_type == "application/json":
    json_format.ParseDict(json.loads(body, object_hook=ids_to_base64), request)
else:
    assert content_type == "application/x-protobuf"
    request.ParseFromString(body)
print(json.dumps(json.loads(json_format.MessageToJson(request), object_hook=ids_to_hex)))
