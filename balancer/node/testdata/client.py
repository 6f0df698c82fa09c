"""Makes each kind of call to TARGET with round_robin, once for each KEY that follows.

It prints a line for each call: the key, the server, and what came back. Messages
are bytes, so that no generated code is needed. For the key "refused", it prints the
status and the trailer instead.
"""

import sys

import grpc

SERVICE = "/grpc.testing.TestService/"
PAYLOAD = b"\x12\x02hi"  # A Payload whose body is "hi".


def request(field):
    return bytes([field << 3 | 2, len(PAYLOAD)]) + PAYLOAD


def calls(channel, **options):
    """Yields functions that each return a call and its replies."""

    def one(future):
        return future, [future.result()]

    def many(call):
        return call, list(call)

    yield lambda: one(channel.unary_unary(SERVICE + "UnaryCall").future(request(3), **options))
    yield lambda: many(channel.unary_stream(SERVICE + "StreamingOutputCall")(request(3), **options))
    yield lambda: one(channel.stream_unary(SERVICE + "StreamingInputCall").future(iter([request(1)] * 2), **options))
    yield lambda: many(channel.stream_stream(SERVICE + "FullDuplexCall")(iter([request(3)] * 2), **options))


settings = [("grpc.lb_policy_name", "round_robin"), ("grpc.enable_http_proxy", 0)]
with grpc.insecure_channel(sys.argv[1], settings, grpc.Compression.Gzip) as channel:
    for key in sys.argv[2:]:
        for make in calls(channel, metadata=[("user", key)], timeout=30):
            try:
                call, replies = make()
                print(key, dict(call.initial_metadata())["served-by"], *(reply.hex() for reply in replies))
            except grpc.RpcError as error:
                trailer = dict(error.trailing_metadata())
                print(key, trailer.get("refused-by"), error.code().name, error.details(), b"detail" in trailer.get("grpc-status-details-bin", b""))
