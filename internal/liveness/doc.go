// Package liveness tells whether the peer of a gRPC connection is still reading it.
//
// A call cannot tell that. It waits in the server's queues, takes one of its
// workers, and runs through the user's codec and credentials, so a busy server
// looks dead. This package asks in HTTP/2 instead, below all of those. It writes an
// empty SETTINGS frame, which a peer must acknowledge (RFC 9113, section 6.5.3) and
// which grpc-go ignores when the acknowledgement comes. A PING would do as well,
// but servers count PINGs against their keepalive limits, and hang up.
//
// Any byte that is read counts as the answer, since on a slow link the
// acknowledgement may be far behind other data.
//
// gRPC shows a connection only to its credentials. So [Bundle] makes credentials
// that delegate to the channel's own and wrap the result, above any encryption.
// The wrapper sees every byte. It therefore copies nothing, allocates nothing for a read
// or a write, and looks only at the headers of frames and the start of a SETTINGS or a GOAWAY.
package liveness
