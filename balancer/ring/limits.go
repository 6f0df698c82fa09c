package ring

// The limits of a ring. A later release may raise them.
const (
	MinReplicas = 4
	MaxReplicas = 65_536
	MaxMembers  = 20_000
	MaxPoints   = 16_000_000
)

// MaxWeight is the greatest weight that the policy and its resolvers take. [New] limits only the points.
const MaxWeight = 1_000
