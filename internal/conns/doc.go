// Package conns keeps one policy instance connected to its servers, and tells it
// which of them can take calls. It knows nothing of keys or of picking.
//
// The policy gives a [Pool] its list with [Pool.Update], and hears of every change
// through a [Report] function. A pick reads a server's [Handle], without a lock.
//
// # States
//
// Each [Server] has one current child, which is a pick_first policy. What that child
// reports moves the server between these states:
//
//	From        To          When
//	Idle        InGrace     it is listed on an eager channel, or a call or a Report asks for it
//	InGrace     PastGrace   its grace runs out (grace.go)
//	any         Ready       the child has connected, and is healthy if that is checked
//	any         Failed      the child has failed or is unhealthy, or the server keeps hanging up
//	Ready       InGrace     the connection has ended; if lazy or leaving, it goes to Idle
//	Ready       InGrace     the connection has gone silent (watchdog.go)
//	Failed      Idle        it has recovered, but a lazy channel has enough others
//
// InGrace and PastGrace are routing's ConnectingInGrace and ConnectingPastGrace. A
// server that has failed stays so while it is dialled again (redial.go), so calls
// never wait for it twice.
//
// A connection that has gone silent is not closed, since the calls on it may yet be
// answered. Its child is set aside, and another becomes current (silence.go, aside.go).
//
// # Terms
//
//   - A server greets a connection with its first HTTP/2 SETTINGS, which makes the SubConn ready.
//   - A connection's wire is its [liveness.Conn], through which the watchdog sees its bytes.
//   - To ask a server is to send it a frame that it must acknowledge. Any byte is an answer.
//   - A spare is a connection that new calls do not use, and that is not known to be silent.
//   - A connection that is given up stays open, but its streams are told to move.
//
// # Locks
//
// Locks are taken in this order:
//
//  1. a child's callMu, which orders the calls to its pick_first
//  2. pick_first's own, which it holds while it reports a state
//  3. the pool's mutex, which guards everything else here, and under which timers run
//  4. whatever the Report function takes
//
// So a child is never called under the pool's mutex: [Pool.unlock] does that
// afterwards. And a Report function must not call Update or Close. The other exported
// methods take no lock, and may be called from anywhere.
package conns
