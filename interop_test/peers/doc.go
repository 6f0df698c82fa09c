// Package peers tests the policy together with other people's libraries. It is
// a module of its own so that users of the policy do not depend on them.
package peers
