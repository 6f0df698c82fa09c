"""Serves /test.Sleeper/Sleep and health checks on loopback.

Its arguments are the port, the number of threads, and optionally maximum_concurrent_rpcs.
Messages are left as bytes, so that it needs nothing but grpcio.
"""

import sys
import time
from concurrent import futures

import grpc

SERVING = b"\x08\x01"


def sleep(request, _context):
    # A short StringValue is a tag, a length and the text.
    time.sleep(int(request[2:]) / 1000)
    return request


def check(_request, _context):
    return SERVING


def watch(_request, _context, send):
    send(SERVING)


# As in grpcio's own health service, a watch needs a thread only to start.
watch.experimental_non_blocking = True

port, threads, *limit = map(int, sys.argv[1:])
server = grpc.server(futures.ThreadPoolExecutor(threads), maximum_concurrent_rpcs=limit[0] if limit else None)
health = {"Check": grpc.unary_unary_rpc_method_handler(check), "Watch": grpc.unary_stream_rpc_method_handler(watch)}
server.add_generic_rpc_handlers([
    grpc.method_handlers_generic_handler("test.Sleeper", {"Sleep": grpc.unary_unary_rpc_method_handler(sleep)}),
    grpc.method_handlers_generic_handler("grpc.health.v1.Health", health),
])
server.add_insecure_port(f"127.0.0.1:{port}")
server.start()
server.wait_for_termination()
