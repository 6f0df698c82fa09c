// Package interop tests the whole product through real channels and servers on
// loopback, and against the picks recorded from Apache Dubbo.
package interop
